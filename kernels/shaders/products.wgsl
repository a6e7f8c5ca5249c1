// A workgroup runs a chain of tile products, in order. gpu/products.ts writes the chains.

@group(0) @binding(2) var<storage, read> left: array<f32>;
@group(0) @binding(3) var<storage, read> right: array<f32>;
@group(0) @binding(4) var<storage, read_write> output: array<f32>;

const THREADS = TILE / (4u * QUADS) * LANES;

struct Matrix {
  start: u32,
  row_stride: u32,
  column_stride: u32,
}

// output = left x right, or output += left x right. No size is over TILE.
struct Product {
  left: Matrix,
  right: Matrix,
  output: Matrix,
  rows: u32,
  columns: u32,
  depth: u32,
  adds: bool,
}

fn matrix_at(at: u32) -> Matrix {
  return Matrix(table[at], table[at + 1u], table[at + 2u]);
}

// A chain is its length, and then its products.
fn product_of(chain: u32, index: u32) -> Product {
  let at = chain + 1u + 13u * index;
  return Product(
    matrix_at(at), matrix_at(at + 3u), matrix_at(at + 6u),
    table[at + 9u], table[at + 10u], table[at + 11u], table[at + 12u] != 0u,
  );
}

// Four columns of a row.
fn addresses(matrix: Matrix, row: u32, columns: vec4u) -> vec4u {
  return matrix.start + row * matrix.row_stride + columns * matrix.column_stride;
}

// Zeros past the product's edges.
fn right_values(product: Product, row: u32, columns: vec4u) -> vec4f {
  let at = addresses(product.right, row, columns);
  let is_inside = (columns < vec4u(product.columns)) & vec4(row < product.depth);
  return select(vec4f(), vec4f(right[at.x], right[at.y], right[at.z], right[at.w]), is_inside);
}

fn write(product: Product, row: u32, columns: vec4u, sums: vec4f) {
  let at = addresses(product.output, row, columns);
  var values = sums;
  if (product.adds) {
    values += vec4f(output[at.x], output[at.y], output[at.z], output[at.w]);
  }
  for (var i = 0u; i < 4u; i++) { // unrolled
    if (columns[i] < product.columns) {
      output[at[i]] = values[i];
    }
  }
}
