/** Seeded choices. Set SEED to try other inputs. */
let state = Number(process.env.SEED ?? 1);

export function below(limit: number): number {
  state = state * 48271 % 0x7fffffff;
  return Math.floor(state / 0x7fffffff * limit);
}

export function pick<T>(items: readonly T[]): T {
  return items[below(items.length)]!;
}

export function some<T>(most: number, make: () => T): T[] {
  return Array.from({ length: below(most + 1) }, make);
}
