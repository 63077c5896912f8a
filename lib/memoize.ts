/** Caches the result of `compute` for as long as its argument is reachable. The argument must not be mutated. */
export function memoizeByIdentity<Key extends object, Value>(compute: (key: Key) => Value): (key: Key) => Value {
  const results = new WeakMap<Key, Value>();
  return (key) => results.getOrInsertComputed(key, compute);
}
