/** A notebook's cell, named where a report would name a file: "/work/train.ipynb:cell 3". */

export interface CellPlace {
  notebook: string;
  /** From 0, over cells of every kind. The name counts from 1. */
  index: number;
}

export function isNotebook(path: string): boolean {
  return /\.ipynb$/i.test(path);
}

export function cellName({ notebook, index }: CellPlace): string {
  return `${notebook}:cell ${index + 1}`;
}

export function cellIn(file: string): CellPlace | undefined {
  const match = /^(.+):cell ([1-9]\d{0,5})$/s.exec(file);
  return match ? { notebook: match[1], index: Number(match[2]) - 1 } : undefined;
}

/** A cell that is known only by its prompt in a kernel's history: "In[3]". */
export function isPrompt(file: string): boolean {
  return /^In\[\d+\]$/.test(file);
}

export function isCell(file: string): boolean {
  return isPrompt(file) || cellIn(file) !== undefined;
}
