export const figure = (value: number): string => value.toLocaleString('en');

export const tuple = (values: number[]): string => `(${values.join(', ')})`;

const alternatives = new Intl.ListFormat('en-GB', { type: 'disjunction' });

export const eitherOf = (items: string[]): string => alternatives.format(items);
