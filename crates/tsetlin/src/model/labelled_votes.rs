//! What going on needs of earlier rows to scale the votes, as rows that are made up.
//!
//! Reflecting a few rows through their mean changes each, and keeps their sum and their covariance.
//! So a regression gets the same scale from them, and classes nearly so.

use std::ops::Range;

use tabmill_base::random::{Purpose, Stream};
use tabmill_learn::Truth;

use crate::design::Aim;

const ROUNDS: u64 = 4;

/// The `votes` and `truth` of some rows in a random order, with those from `first_real` on disguised.
pub fn disguised(aim: Aim, votes: &[i32], truth: &Truth, first_real: usize) -> (Vec<i32>, Truth) {
    let rows = truth.rows();
    let voters = votes.len() / rows;
    // Not from the seed, which the file holds and could undo it.
    let secret =
        votes.iter().fold(0, |hash, &vote| Stream::new(hash, Purpose::Ties).bits(vote as u64));
    // Classes are scaled together, and each label or number alone.
    let together = if aim == Aim::Classes { voters } else { 1 };
    let mut made_votes = vec![0; votes.len()];
    let mut columns = Vec::new();
    for output in 0..voters / together {
        let stream = Stream::new(secret, Purpose::Shuffle).branch(output as u64);
        let cells = |row: usize| -> Range<usize> {
            let first = row * voters + output;
            first..first + together
        };
        let record = |(row, &target): (usize, &f64)| Record {
            votes: votes[cells(row)].iter().map(|&vote| f64::from(vote)).collect(),
            target,
        };
        let mut records: Vec<Record> =
            truth.of_output(output).iter().enumerate().map(record).collect();
        for round in 0..ROUNDS {
            for row in first_real..rows {
                mix(&mut records, row, aim, stream.branch(round).branch(row as u64));
            }
        }
        stream.branch(ROUNDS).shuffle(&mut records);
        for (row, record) in records.iter().enumerate() {
            for (made, vote) in made_votes[cells(row)].iter_mut().zip(&record.votes) {
                *made = vote.round() as i32;
            }
        }
        columns.push(records.iter().map(|record| record.target).collect());
    }
    (made_votes, Truth { targets: columns.remove(0), further: columns, ..Truth::default() })
}

struct Record {
    votes: Vec<f64>,
    target: f64,
}

/// Reflects one `row` and two others, which are of its class unless the target is a number.
fn mix(records: &mut [Record], row: usize, aim: Aim, stream: Stream) {
    let start = stream.below(0, records.len());
    let peers = (start..records.len()).chain(0..start).filter(|&other| {
        other != row && (aim == Aim::Values || records[other].target == records[row].target)
    });
    let group: Vec<usize> = peers.take(2).chain([row]).collect();
    let voters = records[row].votes.len();
    // Two rows would only change places, so they both become their mean.
    let reach = if group.len() > 2 { 2.0 } else { 1.0 };
    let mut reflect = |cell: &dyn Fn(&mut Record) -> &mut f64| {
        let count = group.len() as f64;
        let mean: f64 = group.iter().map(|&member| *cell(&mut records[member]) / count).sum();
        for &member in &group {
            let value = cell(&mut records[member]);
            *value += reach * (mean - *value);
        }
    };
    if aim == Aim::Values {
        reflect(&|record| &mut record.target);
    }
    for voter in 0..voters {
        reflect(&|record| &mut record.votes[voter]);
    }
}
