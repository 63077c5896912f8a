import { closest, distance } from "fastest-levenshtein";

/** From this length on, a name may differ from its near match by two edits. */
const LONG_NAME_LENGTH = 8;

/** The candidate that equals `text`, or of which `text` is a probable misspelling. */
export function findNearMatch(text: string, candidates: string[]): string | undefined {
  const sortLetters = (name: string): string => [...name].toSorted().join("");
  const isNearMatch = (name: string): boolean => {
    const editCount = distance(text, name);
    if (editCount !== 2) return editCount < 2;
    // Swapping two letters counts as two edits.
    return text.length >= LONG_NAME_LENGTH || sortLetters(text) === sortLetters(name);
  };
  const matches = candidates.filter(isNearMatch);
  return matches.length > 0 ? closest(text, matches) : undefined;
}
