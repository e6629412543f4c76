//! The cells whose values are sought, as columns of numbers.

use tabmill_learn::{Direction, Form, Training};
use tabmill_table::Features;

use crate::answers::Answers;
use crate::sheet::{Sheet, Term};

/// A number that is zero more often is kept sparse, and is not centred.
const DENSE_SHARE: f64 = 0.3;

/// 1 if a feature must raise the score, -1 if it must lower it, and else 0.
pub fn sign(training: Training<'_>, feature: usize) -> f64 {
    training
        .directions
        .get(feature)
        .copied()
        .flatten()
        .map_or(0.0, |own| if own == Direction::Up { 1.0 } else { -1.0 })
}

/// What holds a term's coefficients back.
#[derive(Clone, Copy)]
pub struct Freedom {
    /// The only sign that they may have, or 0.
    pub sign: f64,
    /// The penalty sees them in so many standard deviations of a number, or else in its own unit.
    pub deviations: Option<f64>,
}

enum Entries {
    Dense(Vec<f64>),
    Sparse(Vec<(u32, f64)>),
    Ones(Vec<u32>),
}

pub struct Column {
    entries: Entries,
    /// What was taken from its numbers, and what they were then divided by.
    pub centre: f64,
    pub unit: f64,
    pub sign: f64,
    /// What the penalty multiplies its coefficient by.
    pub cost: f64,
    pub term: usize,
    pub cell: usize,
}

impl Column {
    #[inline(always)]
    pub fn visit(&self, mut visit: impl FnMut(usize, f64)) {
        match &self.entries {
            Entries::Dense(all) => all.iter().enumerate().for_each(|(row, &own)| visit(row, own)),
            Entries::Sparse(all) => all.iter().for_each(|&(row, own)| visit(row as usize, own)),
            Entries::Ones(all) => all.iter().for_each(|&row| visit(row as usize, 1.0)),
        }
    }

    /// In four sums, so that they need not wait for each other.
    pub fn dot(&self, other: &[f64]) -> f64 {
        #[inline(always)]
        fn total<T>(all: &[T], product: impl Fn(usize, &T) -> f64) -> f64 {
            let (fours, rest) = all.as_chunks::<4>();
            let mut sums = [0.0; 4];
            for (number, four) in fours.iter().enumerate() {
                (0..4).for_each(|lane| sums[lane] += product(4 * number + lane, &four[lane]));
            }
            rest.iter()
                .zip(4 * fours.len()..)
                .map(|(own, place)| product(place, own))
                .chain(sums)
                .sum()
        }
        match &self.entries {
            Entries::Dense(all) => total(all, |row, own| own * other[row]),
            Entries::Sparse(all) => total(all, |_, own| own.1 * other[own.0 as usize]),
            Entries::Ones(all) => total(all, |_, &row| other[row as usize]),
        }
    }

    /// Adds a multiple of it to some `scores`.
    pub fn add(&self, multiple: f64, scores: &mut [f64]) {
        if multiple != 0.0 {
            self.visit(|row, own| scores[row] += multiple * own);
        }
    }
}

pub struct Design {
    pub form: Form,
    pub answers: Answers,
    /// The first of each is the constant.
    pub terms: Vec<Term>,
    pub columns: Vec<Column>,
    /// The best constant of each output.
    pub start: Vec<f64>,
}

impl Design {
    pub fn new(form: Form, training: Training<'_>) -> Self {
        let answers = Answers::new(training.target, training.examples.truth);
        let start = training.constant_scores();
        let entries = Entries::Dense(vec![1.0; answers.rows]);
        let constant =
            Column { entries, centre: 0.0, unit: 1.0, sign: 0.0, cost: 0.0, term: 0, cell: 0 };
        Self { form, answers, terms: vec![Term::constant(&start)], columns: vec![constant], start }
    }

    /// Adds a term, of which the cells that are not free, or have no rows, stay 0.
    pub fn add(
        &mut self,
        term: Term,
        features: &Features<'_>,
        freedom: Freedom,
        is_free: impl Fn(usize) -> bool,
    ) {
        let is_free = Vec::from_iter((0..term.rows.len()).map(is_free));
        let mut cells = vec![Vec::new(); term.rows.len()];
        for ((cell, multiple), row) in term
            .locate(features, features.rows())
            .into_iter()
            .zip(0..)
            .filter(|own| is_free[own.0.0])
        {
            cells[cell].push((row, multiple));
        }
        let is_number = !term.numbers.is_empty();
        self.terms.push(term);
        for (cell, entries) in cells.into_iter().enumerate().filter(|own| !own.1.is_empty()) {
            let mut column = self.column(
                cell,
                freedom.sign,
                Entries::Ones(entries.iter().map(|own| own.0).collect()),
            );
            if is_number {
                self.standardise(&mut column, entries);
                column.cost = freedom.deviations.map_or(1.0 / column.unit, |own| 1.0 / own);
            }
            self.columns.push(column);
        }
    }

    /// Adds a term whose values are all to be multiplied by one number, which is not negative.
    pub fn add_scaled(&mut self, term: Term, features: &Features<'_>) {
        let values = term
            .locate(features, features.rows())
            .into_iter()
            .map(|own| term.values[own.0])
            .collect();
        self.terms.push(term);
        self.columns.push(self.column(0, 1.0, Entries::Dense(values)));
    }

    fn column(&self, cell: usize, sign: f64, entries: Entries) -> Column {
        Column {
            entries,
            centre: 0.0,
            unit: 1.0,
            sign,
            cost: 1.0,
            term: self.terms.len() - 1,
            cell,
        }
    }

    fn standardise(&self, column: &mut Column, mut entries: Vec<(u32, f64)>) {
        let Answers { rows, weights, .. } = &self.answers;
        let total = self.answers.weight();
        entries.retain(|own| own.1 != 0.0);
        if entries.len() == *rows && entries.iter().all(|own| own.1 == entries[0].1) {
            entries.clear();
        }
        let largest = entries.iter().fold(f64::MIN_POSITIVE, |most, own| own.1.abs().max(most));
        let mean_of = |of: &dyn Fn(f64) -> f64| {
            entries
                .iter()
                .map(|own| weights[own.0 as usize] / total * of(own.1 / largest))
                .sum::<f64>()
        };
        let mean = mean_of(&|own| own);
        let of_zeros =
            if entries.len() == *rows { 0.0 } else { (1.0 - mean_of(&|_| 1.0)).max(0.0) };
        let deviation =
            largest * (mean_of(&|own| (own - mean) * (own - mean)) + of_zeros * mean * mean).sqrt();
        let unit = if deviation.is_normal() { deviation } else { 1.0 };
        column.unit = unit;
        column.entries = if entries.len() as f64 > DENSE_SHARE * *rows as f64 {
            column.centre = mean * largest;
            let mut all = vec![-column.centre / unit; *rows];
            entries.iter().for_each(|own| all[own.0 as usize] = (own.1 - column.centre) / unit);
            Entries::Dense(all)
        } else {
            Entries::Sparse(entries.iter().map(|own| (own.0, own.1 / unit)).collect())
        };
    }

    /// For each output and column, the coefficients of the best constant model.
    pub fn first_coefficients(&self) -> Vec<f64> {
        self.start
            .iter()
            .flat_map(|&own| {
                (0..self.columns.len()).map(move |column| if column == 0 { own } else { 0.0 })
            })
            .collect()
    }

    /// The terms, in the user's units, at some `coefficients` and with their `errors` if those are known.
    pub fn sheet(&self, coefficients: &[f64], errors: &[f64], keeps_zeros: bool) -> Sheet {
        let outputs = self.answers.outputs;
        let width = self.columns.len();
        let mut terms: Vec<Option<Term>> = self
            .terms
            .iter()
            .enumerate()
            .map(|(number, own)| (keeps_zeros || number == 0).then(|| own.clone()))
            .collect();
        let mut shifts = vec![0.0; outputs];
        for (place, &coefficient) in coefficients.iter().enumerate() {
            let output = place / width;
            let Column { centre, unit, term, cell, .. } = &self.columns[place % width];
            if coefficient != 0.0 || terms[*term].is_some() {
                let own = terms[*term].get_or_insert_with(|| self.terms[*term].clone());
                own.values[cell * outputs + output] = coefficient / unit + 0.0;
                own.errors[cell * outputs + output] =
                    errors.get(place).map_or(f64::NAN, |own| own / unit);
                shifts[output] += coefficient / unit * centre;
            }
        }
        let mut terms: Vec<Term> = terms.into_iter().flatten().collect();
        terms[0].values.iter_mut().zip(shifts).for_each(|(own, shift)| *own -= shift);
        Sheet::new(self.form, terms)
    }
}
