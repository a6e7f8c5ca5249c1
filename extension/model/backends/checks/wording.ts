const numbers = new Intl.NumberFormat('en');

export const figure = (value: number): string => numbers.format(value);

export const tuple = (values: number[]): string => `(${values.join(', ')})`;

const alternatives = new Intl.ListFormat('en-GB', { type: 'disjunction' });

export const eitherOf = (items: string[]): string => alternatives.format(items);
