//! Arranges expressions in layers of columns, each computed from the layers before it, so that
//! nothing is computed twice and no limit of a database is exceeded.

use std::collections::HashSet;

use crate::expressions::{Expr, Expression, Piece, Placement};

/// The most parentheses and `CASE`s that may be open. Each takes up to 7 of the 100 entries on the
/// parser stack of SQLite before 3.46, and the statement around the expression needs some too.
pub const MAX_NESTING: usize = 10;
/// The most expressions that are written within each other, as the terms of a sum are. SQLite and
/// DuckDB allow a depth of 1,000 operators.
const MAX_HEIGHT: usize = 100;
const MAX_COLUMN_BYTES: usize = 1 << 20;
/// PostgreSQL compiles a layer into one array, which may not exceed 1 GB.
const MAX_LAYER_BYTES: usize = 1 << 24;
/// Limits on the number of columns that are computed side by side. A lower one gives more layers,
/// and narrower ones.
const BATCH_COLUMNS: [usize; 3] = [usize::MAX, 256, 16];

/// The size of an expression, with all that is written within it.
#[derive(Clone, Copy, Default)]
struct Size {
    nesting: usize,
    height: usize,
    bytes: usize,
}

pub struct Layer {
    pub computed: Vec<Expr>,
    /// The columns of earlier layers that later ones need.
    pub passed: Vec<Expr>,
}

pub struct Layout<'e> {
    expressions: &'e [Expression],
    /// For each expression, the others that it refers to, each listed once.
    operands: Vec<Vec<Expr>>,
    is_column: Vec<bool>,
    sizes: Vec<Size>,
}

/// Calls `visit` with each reference and the nesting around it, and returns the deepest nesting.
fn scan(expression: &Expression, mut visit: impl FnMut(Expr, usize)) -> usize {
    let (mut nesting, mut deepest, mut quote) = (usize::from(expression.is_sum), 0, None);
    for piece in expression.pieces() {
        let sql = match piece {
            Piece::Sql(sql) => sql.as_bytes(),
            Piece::Reference(operand) => {
                visit(operand, nesting);
                continue;
            }
        };
        for (position, &byte) in sql.iter().enumerate() {
            match (quote, byte) {
                (Some(open), _) => quote = quote.filter(|_| byte != open),
                (_, b'\'' | b'"') => quote = Some(byte),
                (_, b'(') => nesting += 1,
                (_, b')') => nesting -= 1,
                (_, b'C') if sql[position..].starts_with(b"CASE") => nesting += 1,
                (_, b'E') if sql[position..].starts_with(b"END") => nesting -= 1,
                _ => {}
            }
            deepest = deepest.max(nesting);
        }
    }
    deepest
}

impl<'e> Layout<'e> {
    /// Decides which expressions become columns. Those that no output needs are left out.
    pub fn new(expressions: &'e [Expression], outputs: &[Expr]) -> Self {
        let count = expressions.len();
        let mut uses = vec![0_usize; count];
        outputs.iter().for_each(|output| uses[output.0] += 1);
        let mut references = vec![Vec::new(); count];
        let mut sizes = vec![Size::default(); count];
        for (index, expression) in expressions.iter().enumerate().rev() {
            if uses[index] > 0 {
                let nesting = scan(expression, |operand, nesting| {
                    uses[operand.0] += 1;
                    references[index].push((operand, nesting));
                });
                sizes[index] = Size { nesting, height: 1, bytes: expression.text.len() };
            }
        }
        let is_column = (expressions.iter().zip(&uses))
            .map(|(expression, &uses)| uses > 1 || expression.placement != Placement::Anywhere)
            .collect();
        let mut layout = Self { expressions, operands: Vec::new(), is_column, sizes };
        for (index, references) in references.into_iter().enumerate() {
            for &(operand, nesting) in &references {
                let continues = layout.continued_sum(Expr(index)) == Some(operand);
                layout.fit(Expr(index), operand, nesting - usize::from(continues));
            }
            let mut operands = Vec::from_iter(references.into_iter().map(|(operand, _)| operand));
            let mut seen = HashSet::new();
            operands.retain(|&operand| seen.insert(operand));
            layout.operands.push(operands);
        }
        layout
    }

    /// Counts `operand` as part of `parent`, or gives it a column if that would be too large.
    fn fit(&mut self, parent: Expr, operand: Expr, nesting: usize) {
        let (size, inner) = (self.sizes[parent.0], self.sizes[operand.0]);
        let joined = Size {
            nesting: size.nesting.max(nesting + inner.nesting),
            height: size.height.max(inner.height + 1),
            bytes: size.bytes + inner.bytes,
        };
        self.is_column[operand.0] |= nesting + inner.nesting > MAX_NESTING
            || inner.height >= MAX_HEIGHT
            || inner.bytes > MAX_COLUMN_BYTES;
        if !self.is_column[operand.0] {
            self.sizes[parent.0] = joined;
        }
    }

    /// The sum that `expr` adds one more term to, if it is written within it.
    fn continued_sum(&self, expr: Expr) -> Option<Expr> {
        let first = self.expressions[expr.0].continues?;
        (!self.is_column[first.0]).then_some(first)
    }

    /// The columns that are read to evaluate `expr`.
    fn columns_read(&self, expr: Expr, found: &mut Vec<Expr>) {
        for &operand in &self.operands[expr.0] {
            if self.is_column[operand.0] {
                found.push(operand);
            } else {
                self.columns_read(operand, found);
            }
        }
    }

    /// All columns, each after those that it reads and as close to its reader as it can be.
    fn columns_in_order(&self, outputs: &[Expr]) -> Vec<Expr> {
        let mut order = Vec::new();
        let mut is_seen = vec![false; self.expressions.len()];
        let mut stack = Vec::from_iter(outputs.iter().rev().map(|&output| (output, false)));
        while let Some((expr, is_ready)) = stack.pop() {
            if is_ready {
                order.extend(self.is_column[expr.0].then_some(expr));
            } else if !std::mem::replace(&mut is_seen[expr.0], true) {
                stack.push((expr, true));
                stack.extend(self.operands[expr.0].iter().rev().map(|&operand| (operand, false)));
            }
        }
        order
    }

    /// The layers below the `SELECT` of the `outputs`. The first reads the table. `None` if one would
    /// have more than `max_columns`.
    pub fn layers(&self, outputs: &[Expr], max_columns: usize) -> Option<Vec<Layer>> {
        let columns = self.columns_in_order(outputs);
        let fits = |layer: &Layer| layer.computed.len() + layer.passed.len() <= max_columns;
        let mut attempts =
            BATCH_COLUMNS.iter().map(|&batch| self.schedule(&columns, outputs, batch));
        attempts.find(|layers| layers.iter().all(fits))
    }

    /// Puts each column in the first layer that can compute it, but after all earlier batches.
    fn schedule(&self, columns: &[Expr], outputs: &[Expr], batch_columns: usize) -> Vec<Layer> {
        let mut layer_of = vec![0; self.expressions.len()];
        let mut last_use = vec![0; self.expressions.len()];
        let (mut first, mut last) = (1, 0);
        let (mut batch_count, mut batch_bytes) = (0, 0);
        for &column in columns {
            if self.expressions[column.0].placement == Placement::Source {
                continue;
            }
            if batch_count >= batch_columns || batch_bytes > MAX_LAYER_BYTES {
                (first, batch_count, batch_bytes) = (last + 1, 0, 0);
            }
            batch_count += 1;
            batch_bytes += self.sizes[column.0].bytes;
            let mut read = Vec::new();
            self.columns_read(column, &mut read);
            let layer = read.iter().map(|read| layer_of[read.0] + 1).fold(first, usize::max);
            read.iter().for_each(|read| last_use[read.0] = layer.max(last_use[read.0]));
            layer_of[column.0] = layer;
            last = last.max(layer);
        }
        let mut read = outputs.to_vec();
        for &output in outputs.iter().filter(|output| !self.is_column[output.0]) {
            self.columns_read(output, &mut read);
        }
        read.iter().for_each(|read| last_use[read.0] = last + 1);
        let mut layers =
            Vec::from_iter((0..=last).map(|_| Layer { computed: Vec::new(), passed: Vec::new() }));
        for &column in columns {
            let layer = layer_of[column.0];
            layers[layer].computed.push(column);
            (layer + 1..last_use[column.0]).for_each(|later| layers[later].passed.push(column));
        }
        layers
    }

    /// Writes the name of `expr` if it is a column, and else its definition.
    pub fn write_operand(&self, expr: Expr, out: &mut String) {
        if self.is_column[expr.0] {
            out.push('v');
            out.push_str(&expr.0.to_string());
        } else {
            self.write_definition(expr, out);
        }
    }

    pub fn write_definition(&self, expr: Expr, out: &mut String) {
        let is_sum = self.expressions[expr.0].is_sum;
        out.extend(is_sum.then_some('('));
        self.write_pieces(expr, out);
        out.extend(is_sum.then_some(')'));
    }

    fn write_pieces(&self, expr: Expr, out: &mut String) {
        let continued = self.continued_sum(expr);
        for piece in self.expressions[expr.0].pieces() {
            match piece {
                Piece::Sql(sql) => out.push_str(sql),
                Piece::Reference(sum) if Some(sum) == continued => self.write_pieces(sum, out),
                Piece::Reference(operand) => self.write_operand(operand, out),
            }
        }
    }
}
