//! The votes and labels of recent rows, which let continued training recalibrate the votes.
//!
//! A model file must not hold training rows, so they are stored as synthetic ones. Reflecting a few
//! rows through their mean changes each of them but keeps their sum and covariance. A regression
//! thus gets the same calibration from the synthetic rows, and classes get nearly the same.

use std::ops::Range;

use tabmill_base::random::{Purpose, Stream};
use tabmill_learn::Labels;

use crate::architecture::OutputKind;

/// A few further rows cannot set the calibration alone, so up to this many recent ones are kept.
const MAX_ROWS: usize = 1000;
const ROUNDS: u64 = 4;

pub struct LabelledVotes {
    /// For each row and voter.
    pub votes: Vec<i32>,
    pub labels: Labels,
}

impl LabelledVotes {
    fn voters(&self) -> usize {
        self.votes.len() / self.labels.rows()
    }

    /// Puts the latest of the `earlier` rows before these, as far as there is room for them.
    pub fn after(self, earlier: &Self) -> Self {
        let earlier_rows = earlier.labels.rows();
        let first = (earlier_rows + self.labels.rows()).saturating_sub(MAX_ROWS).min(earlier_rows);
        let column = |output: usize| {
            [&earlier.labels.output_targets(output)[first..], self.labels.output_targets(output)]
                .concat()
        };
        let extra_targets = (1..=self.labels.extra_targets.len()).map(column).collect();
        Self {
            votes: [&earlier.votes[first * self.voters()..], &self.votes].concat(),
            labels: Labels { targets: column(0), extra_targets, ..Labels::default() },
        }
    }

    /// At most [`MAX_ROWS`] of the rows, evenly spaced.
    pub fn subsampled(&self) -> Self {
        let voters = self.voters();
        let kept = self.labels.rows().min(MAX_ROWS);
        let rows: Vec<usize> = (0..kept).map(|index| index * self.labels.rows() / kept).collect();
        Self {
            votes: rows
                .iter()
                .flat_map(|row| &self.votes[row * voters..][..voters])
                .copied()
                .collect(),
            labels: self.labels.select(&rows),
        }
    }

    /// Shuffles the rows, and replaces those from `first_real` on by synthetic ones.
    pub fn anonymized(&self, output_kind: OutputKind, first_real: usize) -> Self {
        let Self { votes, labels } = self;
        let rows = labels.rows();
        let voters = self.voters();
        // The model's seed is not used, since the file holds it and the mixing could then be
        // undone.
        let secret =
            votes.iter().fold(0, |hash, &vote| Stream::new(hash, Purpose::Ties).bits(vote as u64));
        // Classes are calibrated together, and each label or regression target separately.
        let group_size = if output_kind == OutputKind::Classes { voters } else { 1 };
        let mut synthetic_votes = vec![0; votes.len()];
        let mut columns = Vec::new();
        for output in 0..voters / group_size {
            let stream = Stream::new(secret, Purpose::Shuffle).branch(output as u64);
            let cells = |row: usize| -> Range<usize> {
                let first = row * voters + output;
                first..first + group_size
            };
            let record = |(row, &target): (usize, &f64)| Record {
                votes: votes[cells(row)].iter().map(|&vote| f64::from(vote)).collect(),
                target,
            };
            let mut records: Vec<Record> =
                labels.output_targets(output).iter().enumerate().map(record).collect();
            for round in 0..ROUNDS {
                for row in first_real..rows {
                    reflect_with_peers(
                        &mut records,
                        row,
                        output_kind,
                        stream.branch(round).branch(row as u64),
                    );
                }
            }
            stream.branch(ROUNDS).shuffle(&mut records);
            for (row, record) in records.iter().enumerate() {
                for (synthetic, vote) in synthetic_votes[cells(row)].iter_mut().zip(&record.votes) {
                    *synthetic = vote.round() as i32;
                }
            }
            columns.push(records.iter().map(|record| record.target).collect());
        }
        let labels =
            Labels { targets: columns.remove(0), extra_targets: columns, ..Labels::default() };
        Self { votes: synthetic_votes, labels }
    }
}

struct Record {
    votes: Vec<f64>,
    target: f64,
}

/// Reflects `row` and two other rows through their mean. Except in regression, they have its class.
fn reflect_with_peers(records: &mut [Record], row: usize, output_kind: OutputKind, stream: Stream) {
    let start = stream.below(0, records.len());
    let peers = (start..records.len()).chain(0..start).filter(|&other| {
        other != row
            && (output_kind == OutputKind::Values || records[other].target == records[row].target)
    });
    let group: Vec<usize> = peers.take(2).chain([row]).collect();
    let voters = records[row].votes.len();
    // Two rows would only swap places, so both become their mean instead.
    let step = if group.len() > 2 { 2.0 } else { 1.0 };
    let mut reflect = |cell: &dyn Fn(&mut Record) -> &mut f64| {
        let count = group.len() as f64;
        let mean: f64 = group.iter().map(|&member| *cell(&mut records[member]) / count).sum();
        for &member in &group {
            let value = cell(&mut records[member]);
            *value += step * (mean - *value);
        }
    };
    if output_kind == OutputKind::Values {
        reflect(&|record| &mut record.target);
    }
    for voter in 0..voters {
        reflect(&|record| &mut record.votes[voter]);
    }
}
