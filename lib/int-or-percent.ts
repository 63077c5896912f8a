/** `value` is a count such as `3`, or a percentage of the total such as `10%`, which is rounded down. */
export function resolveIntOrPercent(value: string, total: number): number {
  return value.endsWith("%") ? Math.floor((total * parseInt(value)) / 100) : parseInt(value);
}
