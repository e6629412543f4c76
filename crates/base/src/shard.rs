//! Some of a table's rows, when other processes have the rest.
//!
//! All processes run the same code, each on its own rows, and merge a summary wherever that code needs
//! one of all rows. So each must make the same calls here in the same order, from one thread. The
//! default shard has all rows and nobody to merge with, so one machine runs that very code too.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::wire::{decode, encode};
use crate::{Context, OrderFreeSum, Result};

/// About so many keys are compared at a time.
const KEYS_AT_ONCE: usize = 1 << 20;

/// The processes of one job. The messages between any two arrive in order.
pub trait Crew: Send + Sync {
    /// This one's number from 0, and how many there are.
    fn place(&self) -> [usize; 2];

    /// Does not wait for the other to receive.
    fn send(&self, to: usize, message: &[u8]) -> Result<()>;

    /// Waits for the next message, and lends it to `read`.
    fn receive(&self, from: usize, read: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
}

/// The rows of one partition.
struct Run {
    partition: usize,
    own: Range<usize>,
    /// Among the rows of all.
    first: usize,
}

struct Shared {
    crew: Arc<dyn Crew>,
    runs: Vec<Run>,
    total: usize,
}

/// Where some rows are among all. If the crew fails, its methods [unwind](crate::Error::unwind).
#[derive(Clone, Default)]
pub struct Shard(Option<Arc<Shared>>);

impl fmt::Debug for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Shard({:?})", self.0.as_ref().map(|own| own.crew.place()))
    }
}

impl Shard {
    /// From the rising numbers of its `partitions`, each with its number of rows.
    pub fn new(crew: Arc<dyn Crew>, partitions: Vec<[usize; 2]>) -> Self {
        let unplaced =
            Self(Some(Arc::new(Shared { crew: crew.clone(), runs: Vec::new(), total: 0 })));
        let mut all = unplaced.gathered(partitions.clone());
        all.sort_unstable();
        let mut runs = Vec::new();
        let mut total = 0;
        let mut end = 0;
        for [partition, rows] in all {
            if partitions.binary_search(&[partition, rows]).is_ok() {
                runs.push(Run { partition, own: end..end + rows, first: total });
                end += rows;
            }
            total += rows;
        }
        Self(Some(Arc::new(Shared { crew, runs, total })))
    }

    /// That of other things, of which each stretch of its own rows has a `count`.
    pub fn recounted(&self, mut count: impl FnMut(Range<usize>) -> usize) -> Self {
        let Some(Shared { crew, runs, .. }) = self.0.as_deref() else { return Self::default() };
        Self::new(
            crew.clone(),
            runs.iter().map(|run| [run.partition, count(run.own.clone())]).collect(),
        )
    }

    /// That of only some rising `rows` of its own.
    pub fn among(&self, rows: impl Iterator<Item = usize>) -> Self {
        let mut rows = rows.peekable();
        self.recounted(|own| std::iter::from_fn(|| rows.next_if(|&row| row < own.end)).count())
    }

    /// Whether it has all rows.
    pub fn is_alone(&self) -> bool {
        self.0.is_none()
    }

    /// The rows of all, given its `own`.
    pub fn total(&self, own: usize) -> usize {
        self.0.as_ref().map_or(own, |shared| shared.total)
    }

    /// The number that one of its rows has among all.
    #[inline]
    pub fn position(&self, row: usize) -> usize {
        self.0.as_ref().map_or(row, |shared| {
            let run = &shared.runs[shared.runs.partition_point(|run| run.own.end <= row)];
            run.first + row - run.own.start
        })
    }

    /// Cuts a `span` of its rows into those whose positions follow each other, each with the first.
    pub fn stretches(&self, span: Range<usize>) -> Vec<(Range<usize>, usize)> {
        let Some(shared) = &self.0 else { return vec![(span.clone(), span.start)] };
        let within =
            shared.runs.iter().map(|run| run.own.start.max(span.start)..run.own.end.min(span.end));
        within
            .filter(|own| !own.is_empty())
            .map(|own| (own.clone(), self.position(own.start)))
            .collect()
    }

    /// A context whose tasks may merge: unless it is alone, one that runs them in order.
    pub fn in_turn<'c, 'o>(&self, context: &'c Context<'o>) -> &'c Context<'o> {
        if self.is_alone() { context } else { context.for_work(0) }
    }

    /// Makes its `own` message the merge of all, by recursive doubling. `merge` is also told whether the
    /// other message comes first, so that all processes can get the same.
    pub fn merge_bytes(
        &self,
        own: &mut Vec<u8>,
        merge: impl Fn(&mut Vec<u8>, &[u8], bool) -> Result<()>,
    ) {
        let Some(Shared { crew, .. }) = self.0.as_deref() else { return };
        let [place, size] = crew.place();
        // Those beyond the largest power of two each have a partner within it.
        let paired = 1 << size.ilog2();
        let mut exchange = || {
            if place >= paired {
                crew.send(place - paired, own)?;
                return crew.receive(place - paired, &mut |all| {
                    all.clone_into(own);
                    Ok(())
                });
            }
            let partner = Some(place + paired).filter(|&other| other < size);
            if let Some(other) = partner {
                crew.receive(other, &mut |theirs| merge(own, theirs, false))?;
            }
            for other in (0..paired.ilog2()).map(|bit| place ^ (1 << bit)) {
                crew.send(other, own)?;
                crew.receive(other, &mut |theirs| merge(own, theirs, other < place))?;
            }
            partner.map_or(Ok(()), |other| crew.send(other, own))
        };
        exchange().unwrap_or_else(|error| error.unwind());
    }

    /// The merge of the values of all.
    pub fn merged<T: Serialize + DeserializeOwned>(&self, own: T, merge: impl Fn(T, T) -> T) -> T {
        if self.is_alone() {
            return own;
        }
        let mut all = encode(&own);
        self.merge_bytes(&mut all, |own, theirs, are_first| {
            let [first, second] = if are_first { [theirs, own] } else { [own, theirs] };
            *own = encode(&merge(decode(first)?, decode(second)?));
            Ok(())
        });
        decode(&all).unwrap_or_else(|error| error.unwind())
    }

    /// The items of all, in an order that they share.
    pub fn gathered<T: Serialize + DeserializeOwned>(&self, own: Vec<T>) -> Vec<T> {
        self.merged(own, |mut all, more| {
            all.extend(more);
            all
        })
    }

    /// The numbers of all, in any order. For many it is far quicker than [`Self::gathered`].
    pub fn gathered_numbers(&self, own: Vec<f64>) -> Vec<f64> {
        if self.is_alone() {
            return own;
        }
        let mut all = own.into_iter().flat_map(f64::to_le_bytes).collect();
        self.merge_bytes(&mut all, |all, more, _| {
            all.extend_from_slice(more);
            Ok(())
        });
        all.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect()
    }

    /// The `values` of some rising `rows` of all, in the order of the table. Each row has equally many.
    pub fn in_order<T: Clone + Serialize + DeserializeOwned>(
        &self,
        rows: &[usize],
        values: Vec<T>,
    ) -> Vec<T> {
        if self.is_alone() {
            return values;
        }
        let width = values.len() / rows.len().max(1);
        let mut rest = &values[..];
        let stretch = |(own, first): (Range<usize>, usize)| {
            let count = rows.partition_point(|&row| row < own.end)
                - rows.partition_point(|&row| row < own.start);
            (first, rest.split_off(..count * width).unwrap_or_default().to_vec())
        };
        let mut all =
            self.gathered(self.stretches(0..usize::MAX).into_iter().map(stretch).collect());
        all.sort_unstable_by_key(|own| own.0);
        all.into_iter().flat_map(|own| own.1).collect()
    }

    /// Whether it holds for any.
    pub fn any(&self, own: bool) -> bool {
        self.merged(own, |a, b| a || b)
    }

    /// The sums over all of some whole numbers.
    pub fn sums<T: Copy + std::ops::Add<Output = T> + Serialize + DeserializeOwned>(
        &self,
        own: Vec<T>,
    ) -> Vec<T> {
        self.merged(own, |a, b| a.into_iter().zip(b).map(|(a, b)| a + b).collect())
    }

    /// The same for one.
    pub fn count(&self, own: usize) -> usize {
        self.merged(own, |a, b| a + b)
    }

    /// The values of some sums over all.
    pub fn values(&self, own: Vec<OrderFreeSum>) -> Vec<f64> {
        let all = self.merged(own, |mut all, more| {
            all.iter_mut().zip(&more).for_each(|(sum, more)| sum.merge(more));
            all
        });
        all.iter().map(OrderFreeSum::value).collect()
    }

    /// The sum of the `terms` of all.
    pub fn sum(&self, terms: impl IntoIterator<Item = f64>) -> f64 {
        let mut sum = OrderFreeSum::default();
        terms.into_iter().for_each(|term| sum.add(term));
        self.values(vec![sum])[0]
    }

    /// What is known `of` the first row of all, given the first of its own.
    pub fn first<T: Clone + Serialize + DeserializeOwned>(
        &self,
        row: Option<usize>,
        of: impl Fn(usize) -> T,
    ) -> Option<T> {
        self.in_order(row.as_slice(), row.map(of).into_iter().collect()).into_iter().next()
    }

    /// Whether no two of the `keys` of all are alike. They must be spread like hashes.
    pub fn are_distinct(&self, mut keys: Vec<u64>) -> bool {
        keys.sort_unstable();
        let passes = self.count(keys.len()).div_ceil(KEYS_AT_ONCE) as u128;
        let mut rest = &keys[..];
        (0..passes).all(|pass| {
            let count = rest.partition_point(|&key| (u128::from(key) * passes) >> 64 == pass);
            let mut all = self.gathered(rest.split_off(..count).unwrap_or_default().to_vec());
            all.sort();
            all.windows(2).all(|pair| pair[0] != pair[1])
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::sync::mpsc::{Receiver, Sender, channel};

    use super::*;

    struct Threads {
        place: usize,
        to: Vec<Sender<Vec<u8>>>,
        from: Vec<Mutex<Receiver<Vec<u8>>>>,
    }

    impl Crew for Threads {
        fn place(&self) -> [usize; 2] {
            [self.place, self.to.len()]
        }

        fn send(&self, to: usize, message: &[u8]) -> Result<()> {
            self.to[to].send(message.to_vec()).map_err(|_| crate::Error::interrupted())
        }

        fn receive(&self, from: usize, read: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
            read(&self.from[from].lock().unwrap().recv().unwrap())
        }
    }

    #[test]
    fn any_number_of_processes_see_the_rows_of_all_in_order() {
        for size in 1..=9 {
            let mut crew: Vec<_> =
                (0..size).map(|place| Threads { place, to: vec![], from: vec![] }).collect();
            for (from, to) in (0..size).flat_map(|from| (0..size).map(move |to| (from, to))) {
                let (sender, receiver) = channel();
                crew[from].to.push(sender);
                crew[to].from.push(receiver.into());
            }
            let work = move |own: Threads| {
                // Partition p has p rows, and they are dealt out in turn.
                let partitions: Vec<_> =
                    (own.place..8).step_by(size).map(|number| [number; 2]).collect();
                let rows: Vec<usize> = (0..partitions.iter().map(|own| own[1]).sum()).collect();
                let shard = Shard::new(Arc::new(own), partitions);
                let positions: Vec<_> = rows.iter().map(|&row| shard.position(row)).collect();
                assert_eq!(shard.in_order(&rows, positions.clone()), Vec::from_iter(0..28));
                assert_eq!(shard.sum(positions.iter().map(|&own| own as f64)), 378.0);
                let keys =
                    |modulus: usize| positions.iter().map(|own| (own % modulus) as u64).collect();
                assert_eq!([28, 27].map(|own| shard.are_distinct(keys(own))), [true, false]);
            };
            let threads: Vec<_> =
                crew.into_iter().map(|own| std::thread::spawn(move || work(own))).collect();
            threads.into_iter().for_each(|own| own.join().unwrap());
        }
    }
}
