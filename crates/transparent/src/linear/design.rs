//! The design matrix: one column for each cell of a term whose coefficient is to be fitted.

use tabmill_learn::{FitInput, TermKind};
use tabmill_table::Features;

use crate::likelihood::Likelihood;
use crate::term_model::{Location, Term, TermModel};

/// A numeric column with at most this fraction of non-zeros is stored sparse, and is not centred.
const MAX_SPARSE_FRACTION: f64 = 0.3;

/// The sign constraint on a term's coefficients, and the scale on which they are penalised.
#[derive(Clone, Copy)]
pub struct TermConstraints {
    /// The only sign that the coefficients may have, or 0 if they are free.
    pub sign: f64,
    /// The penalty treats a numeric factor as rescaled to this standard deviation. With `None`, it
    /// uses the factor's original unit.
    pub std_dev: Option<f64>,
}

enum Entries {
    Dense(Vec<f64>),
    /// The row and value of each non-zero entry.
    Sparse(Vec<(u32, f64)>),
    /// The rows of an indicator column.
    Ones(Vec<u32>),
}

pub struct Column {
    entries: Entries,
    /// The entries are the original values minus `centre`, divided by `scale`.
    pub centre: f64,
    pub scale: f64,
    pub sign: f64,
    /// The multiplier of the coefficient in the penalty.
    pub penalty_factor: f64,
    pub term: usize,
    pub cell: usize,
}

impl Column {
    /// Calls `visit` with the row and value of each stored entry.
    #[inline(always)]
    pub fn visit(&self, mut visit: impl FnMut(usize, f64)) {
        match &self.entries {
            Entries::Dense(values) => {
                values.iter().enumerate().for_each(|(row, &value)| visit(row, value))
            }
            Entries::Sparse(entries) => {
                entries.iter().for_each(|&(row, value)| visit(row as usize, value))
            }
            Entries::Ones(rows) => rows.iter().for_each(|&row| visit(row as usize, 1.0)),
        }
    }

    /// The dot product, with four accumulators so that the additions can overlap.
    pub fn dot(&self, other: &[f64]) -> f64 {
        #[inline(always)]
        fn total<T>(entries: &[T], product: impl Fn(usize, &T) -> f64) -> f64 {
            let (fours, rest) = entries.as_chunks::<4>();
            let mut sums = [0.0; 4];
            for (chunk, four) in fours.iter().enumerate() {
                (0..4).for_each(|lane| sums[lane] += product(4 * chunk + lane, &four[lane]));
            }
            rest.iter()
                .zip(4 * fours.len()..)
                .map(|(entry, index)| product(index, entry))
                .chain(sums)
                .sum()
        }
        match &self.entries {
            Entries::Dense(values) => total(values, |row, value| value * other[row]),
            Entries::Sparse(entries) => {
                total(entries, |_, &(row, value)| value * other[row as usize])
            }
            Entries::Ones(rows) => total(rows, |_, &row| other[row as usize]),
        }
    }

    /// Adds a multiple of the column to `scores`.
    pub fn add(&self, multiplier: f64, scores: &mut [f64]) {
        if multiplier != 0.0 {
            self.visit(|row, value| scores[row] += multiplier * value);
        }
    }
}

pub struct Design {
    pub term_kind: TermKind,
    pub likelihood: Likelihood,
    /// The first term and the first column are the intercept.
    pub terms: Vec<Term>,
    pub columns: Vec<Column>,
    /// The intercept of each output in the intercept-only model.
    pub intercepts: Vec<f64>,
}

impl Design {
    pub fn new(term_kind: TermKind, input: FitInput<'_>) -> Self {
        let likelihood = Likelihood::new(input.target, input.train.labels);
        let intercepts = input.constant_scores();
        let entries = Entries::Dense(vec![1.0; likelihood.rows]);
        let intercept = Column {
            entries,
            centre: 0.0,
            scale: 1.0,
            sign: 0.0,
            penalty_factor: 0.0,
            term: 0,
            cell: 0,
        };
        Self {
            term_kind,
            likelihood,
            terms: vec![Term::intercept(&intercepts)],
            columns: vec![intercept],
            intercepts,
        }
    }

    /// Adds a term, with a column for each cell that `is_free` and has rows. Other cells stay 0.
    pub fn add(
        &mut self,
        term: Term,
        features: &Features<'_>,
        constraints: TermConstraints,
        is_free: impl Fn(usize) -> bool,
    ) {
        let is_free = Vec::from_iter((0..term.row_counts.len()).map(is_free));
        let mut cells = vec![Vec::new(); term.row_counts.len()];
        for (Location { cell, multiplier }, row) in
            term.locate(features, features.rows()).into_iter().zip(0..)
        {
            if is_free[cell] {
                cells[cell].push((row, multiplier));
            }
        }
        let is_number = !term.factors.is_empty();
        self.terms.push(term);
        for (cell, entries) in
            cells.into_iter().enumerate().filter(|(_, entries)| !entries.is_empty())
        {
            let mut column = self.column(
                cell,
                constraints.sign,
                Entries::Ones(entries.iter().map(|&(row, _)| row).collect()),
            );
            if is_number {
                self.standardise(&mut column, entries);
                column.penalty_factor =
                    constraints.std_dev.map_or(1.0 / column.scale, |deviations| 1.0 / deviations);
            }
            self.columns.push(column);
        }
    }

    /// Adds a term whose values are fixed, as one column with a non-negative coefficient.
    pub fn add_scaled(&mut self, term: Term, features: &Features<'_>) {
        let values = term
            .locate(features, features.rows())
            .into_iter()
            .map(|location| term.values[location.cell])
            .collect();
        self.terms.push(term);
        self.columns.push(self.column(0, 1.0, Entries::Dense(values)));
    }

    fn column(&self, cell: usize, sign: f64, entries: Entries) -> Column {
        Column {
            entries,
            centre: 0.0,
            scale: 1.0,
            sign,
            penalty_factor: 1.0,
            term: self.terms.len() - 1,
            cell,
        }
    }

    /// Fills `column` with `entries` scaled to unit variance, and centred too if they are dense.
    fn standardise(&self, column: &mut Column, mut entries: Vec<(u32, f64)>) {
        let Likelihood { rows, weights, .. } = &self.likelihood;
        let total = self.likelihood.total_weight();
        entries.retain(|&(_, value)| value != 0.0);
        if entries.len() == *rows && entries.iter().all(|&(_, value)| value == entries[0].1) {
            entries.clear();
        }
        let largest =
            entries.iter().fold(f64::MIN_POSITIVE, |largest, (_, value)| value.abs().max(largest));
        let mean_of = |function: &dyn Fn(f64) -> f64| {
            entries
                .iter()
                .map(|&(row, value)| weights[row as usize] / total * function(value / largest))
                .sum::<f64>()
        };
        let mean = mean_of(&|value| value);
        let zero_fraction =
            if entries.len() == *rows { 0.0 } else { (1.0 - mean_of(&|_| 1.0)).max(0.0) };
        let deviation = largest
            * (mean_of(&|value| (value - mean) * (value - mean)) + zero_fraction * mean * mean)
                .sqrt();
        let scale = if deviation.is_normal() { deviation } else { 1.0 };
        column.scale = scale;
        column.entries = if entries.len() as f64 > MAX_SPARSE_FRACTION * *rows as f64 {
            column.centre = mean * largest;
            let mut values = vec![-column.centre / scale; *rows];
            entries
                .iter()
                .for_each(|&(row, value)| values[row as usize] = (value - column.centre) / scale);
            Entries::Dense(values)
        } else {
            Entries::Sparse(entries.iter().map(|&(row, value)| (row, value / scale)).collect())
        };
    }

    /// The coefficients of the intercept-only model, indexed by output and then column.
    pub fn null_coefficients(&self) -> Vec<f64> {
        self.intercepts
            .iter()
            .flat_map(|&intercept| {
                (0..self.columns.len()).map(move |column| if column == 0 { intercept } else { 0.0 })
            })
            .collect()
    }

    /// The model with these `coefficients` and standard `errors`, converted to the user's units.
    /// `errors` is empty if they are not known.
    pub fn model(&self, coefficients: &[f64], errors: &[f64], keeps_zeros: bool) -> TermModel {
        let outputs = self.likelihood.outputs;
        let width = self.columns.len();
        let mut terms: Vec<Option<Term>> = self
            .terms
            .iter()
            .enumerate()
            .map(|(index, term)| (keeps_zeros || index == 0).then(|| term.clone()))
            .collect();
        let mut shifts = vec![0.0; outputs];
        for (index, &coefficient) in coefficients.iter().enumerate() {
            let output = index / width;
            let Column { centre, scale, term, cell, .. } = &self.columns[index % width];
            if coefficient != 0.0 || terms[*term].is_some() {
                let fitted = terms[*term].get_or_insert_with(|| self.terms[*term].clone());
                fitted.values[cell * outputs + output] = coefficient / scale + 0.0;
                fitted.errors[cell * outputs + output] =
                    errors.get(index).map_or(f64::NAN, |error| error / scale);
                shifts[output] += coefficient / scale * centre;
            }
        }
        let mut terms: Vec<Term> = terms.into_iter().flatten().collect();
        terms[0].values.iter_mut().zip(shifts).for_each(|(intercept, shift)| *intercept -= shift);
        TermModel::new(self.term_kind, terms)
    }
}
