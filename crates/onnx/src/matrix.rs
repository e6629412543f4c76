//! Columns that are computed together, as the thousands of n-grams of a text are. With nodes for
//! each of them, a runtime would take many seconds to load the graph.

use crate::{Attribute, Graph, Tensor, ValueId};

const ACROSS: [(&str, Attribute<'_>); 1] = [("axis", Attribute::Int(1))];

impl Graph {
    fn select_columns(&self, matrix: ValueId, columns: &[i64]) -> ValueId {
        let columns = self.constant(&[columns.len()], Tensor::Ints(columns));
        self.op_with("Gather", &[matrix, columns], &ACROSS)
    }

    /// One column of a `matrix`.
    pub fn column(&self, matrix: ValueId, column: usize) -> ValueId {
        self.select_columns(matrix, &[column as i64])
    }

    /// The `width` columns of a `matrix`, which [`Self::concat`] puts together again in one node.
    pub fn split(&self, matrix: ValueId, width: usize) -> Vec<ValueId> {
        let columns = Vec::from_iter((0..width).map(|column| self.column(matrix, column)));
        let origins = (0..width).map(|column| (columns[column], (matrix, column)));
        self.matrix_columns.borrow_mut().extend(origins);
        columns
    }

    /// Whether a `column` came from [`Self::split`], and so is best computed on with the others.
    pub fn is_in_matrix(&self, column: ValueId) -> bool {
        self.matrix_columns.borrow().contains_key(&column)
    }

    /// Concatenates `columns` side by side.
    pub fn concat(&self, columns: &[ValueId]) -> ValueId {
        let origins = self.matrix_columns.borrow();
        let matrix = |column: &ValueId| origins.get(column).map(|&(matrix, _)| matrix);
        let runs = columns.chunk_by(|a, b| matrix(a).is_some() && matrix(a) == matrix(b));
        let parts = runs.map(|run| {
            matrix(&run[0]).map_or(run[0], |matrix| {
                let positions = Vec::from_iter(run.iter().map(|column| origins[column].1 as i64));
                self.select_columns(matrix, &positions)
            })
        });
        self.op_with("Concat", &Vec::from_iter(parts), &ACROSS)
    }

    /// Clips each column of a `matrix` to its own `bounds`. NaN stays.
    pub fn clip_columns(&self, matrix: ValueId, bounds: &[[f64; 2]]) -> ValueId {
        ["Less", "Greater"].into_iter().enumerate().fold(matrix, |values, (side, is_beyond)| {
            let limits = self.row_vector(&Vec::from_iter(bounds.iter().map(|ends| ends[side])));
            self.op("Where", &[self.op(is_beyond, &[values, limits]), limits, values])
        })
    }
}
