//! Collective operations for distributed training, where each process holds a shard of the rows.
//!
//! All processes run the same code on their own rows, and all-reduce a summary wherever that code
//! needs one of the whole table. So each must make the same calls here in the same order, from one
//! thread. The default shard has all rows and no peers, so a single machine runs the same code.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::wire::{decode, encode};
use crate::{Context, OrderFreeSum, Result};

/// The approximate number of keys that [`Shard::are_distinct`] gathers in one pass.
const KEYS_AT_ONCE: usize = 1 << 20;

/// Point-to-point messaging among the processes of one job. Messages between two arrive in order.
pub trait Communicator: Send + Sync {
    /// This process's rank, from 0.
    fn rank(&self) -> usize;

    /// The number of processes.
    fn size(&self) -> usize;

    /// Sends `message` to the process of rank `to`, without waiting for it to be received.
    fn send(&self, to: usize, message: &[u8]) -> Result<()>;

    /// Waits for the next message from the process of rank `from`, and passes it to `read`.
    fn receive(&self, from: usize, read: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
}
/// The size of one partition of a table.
#[derive(Clone, Copy, Debug)]
pub struct PartitionSize {
    /// The partition's position among those of the whole table.
    pub index: usize,
    /// Its number of rows.
    pub rows: usize,
}

/// The rows of one partition that this process holds.
struct Partition {
    index: usize,
    local_rows: Range<usize>,
    /// The position of its first row in the whole table.
    first: usize,
}

struct Shared {
    communicator: Arc<dyn Communicator>,
    partitions: Vec<Partition>,
    total: usize,
}

/// The place of this process's rows in the whole table, and the means to reduce over all processes.
/// If the communicator fails, the methods [unwind](crate::Error::unwind).
#[derive(Clone, Default)]
pub struct Shard(Option<Arc<Shared>>);

impl fmt::Debug for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "Shard({:?})",
            self.0.as_ref().map(|shared| [shared.communicator.rank(), shared.communicator.size()])
        )
    }
}

impl Shard {
    /// Creates the shard from the local partitions, sorted by index.
    pub fn new(communicator: Arc<dyn Communicator>, partitions: Vec<PartitionSize>) -> Self {
        let unplaced = Self(Some(Arc::new(Shared {
            communicator: communicator.clone(),
            partitions: Vec::new(),
            total: 0,
        })));
        let partitions: Vec<_> =
            partitions.iter().map(|partition| [partition.index, partition.rows]).collect();
        let mut all = unplaced.all_gather(partitions.clone());
        all.sort_unstable();
        let mut local = Vec::new();
        let mut total = 0;
        let mut end = 0;
        for [partition, rows] in all {
            if partitions.binary_search(&[partition, rows]).is_ok() {
                local.push(Partition {
                    index: partition,
                    local_rows: end..end + rows,
                    first: total,
                });
                end += rows;
            }
            total += rows;
        }
        Self(Some(Arc::new(Shared { communicator, partitions: local, total })))
    }

    /// The shard of another list of items, of which each local partition's rows have `count`.
    pub fn recounted(&self, mut count: impl FnMut(Range<usize>) -> usize) -> Self {
        let Some(Shared { communicator, partitions, .. }) = self.0.as_deref() else {
            return Self::default();
        };
        Self::new(
            communicator.clone(),
            partitions
                .iter()
                .map(|partition| PartitionSize {
                    index: partition.index,
                    rows: count(partition.local_rows.clone()),
                })
                .collect(),
        )
    }

    /// The shard of a subset of the local `rows`, which must be sorted.
    pub fn among(&self, rows: impl Iterator<Item = usize>) -> Self {
        let mut rows = rows.peekable();
        self.recounted(|span| std::iter::from_fn(|| rows.next_if(|&row| row < span.end)).count())
    }

    /// Whether this process has all rows, so that there is nothing to merge.
    pub fn is_single_process(&self) -> bool {
        self.0.is_none()
    }

    /// The number of rows in the whole table, given the number of `local` rows.
    pub fn total(&self, local: usize) -> usize {
        self.0.as_ref().map_or(local, |shared| shared.total)
    }

    /// The position of a local row in the whole table.
    #[inline]
    pub fn position(&self, row: usize) -> usize {
        self.0.as_ref().map_or(row, |shared| {
            let partition = &shared.partitions
                [shared.partitions.partition_point(|candidate| candidate.local_rows.end <= row)];
            partition.first + row - partition.local_rows.start
        })
    }

    /// Cuts a `span` of local rows into ranges that are contiguous in the whole table, each with
    /// the position of its first row there.
    pub fn contiguous_ranges(&self, span: Range<usize>) -> Vec<(Range<usize>, usize)> {
        let Some(shared) = &self.0 else { return vec![(span.clone(), span.start)] };
        let within = shared.partitions.iter().map(|partition| {
            partition.local_rows.start.max(span.start)..partition.local_rows.end.min(span.end)
        });
        within
            .filter(|rows| !rows.is_empty())
            .map(|rows| (rows.clone(), self.position(rows.start)))
            .collect()
    }

    /// A context whose tasks may call collective operations. With several processes, it runs its
    /// tasks in order on one thread.
    pub fn collective_context<'c, 'o>(&self, context: &'c Context<'o>) -> &'c Context<'o> {
        if self.is_single_process() { context } else { context.for_work(0) }
    }

    /// All-reduces the `local` message in place, by recursive doubling. `merge` is also told
    /// whether the other message comes first, so that all processes get the same result.
    pub fn all_reduce_bytes(
        &self,
        local: &mut Vec<u8>,
        mut merge: impl FnMut(&mut Vec<u8>, &[u8], bool) -> Result<()>,
    ) {
        let Some(Shared { communicator, .. }) = self.0.as_deref() else { return };
        let rank = communicator.rank();
        let size = communicator.size();
        // Ranks beyond the largest power of two each delegate to a partner below it.
        let paired = 1 << size.ilog2();
        let mut exchange = || {
            if rank >= paired {
                communicator.send(rank - paired, local)?;
                return communicator.receive(rank - paired, &mut |all| {
                    all.clone_into(local);
                    Ok(())
                });
            }
            let partner = Some(rank + paired).filter(|&other| other < size);
            if let Some(other) = partner {
                communicator.receive(other, &mut |theirs| merge(local, theirs, false))?;
            }
            for other in (0..paired.ilog2()).map(|bit| rank ^ (1 << bit)) {
                communicator.send(other, local)?;
                communicator.receive(other, &mut |theirs| merge(local, theirs, other < rank))?;
            }
            partner.map_or(Ok(()), |other| communicator.send(other, local))
        };
        exchange().unwrap_or_else(|error| error.unwind());
    }

    /// Merges the `local` values of all processes, and gives each the same result.
    pub fn all_reduce<T: Serialize + DeserializeOwned>(
        &self,
        local: T,
        merge: impl Fn(T, T) -> T,
    ) -> T {
        if self.is_single_process() {
            return local;
        }
        let mut all = encode(&local);
        self.all_reduce_bytes(&mut all, |ours, theirs, are_first| {
            let [first, second] = if are_first { [theirs, ours] } else { [ours, theirs] };
            *ours = encode(&merge(decode(first)?, decode(second)?));
            Ok(())
        });
        decode(&all).unwrap_or_else(|error| error.unwind())
    }

    /// Concatenates the items of all processes, in an order that is the same for all.
    pub fn all_gather<T: Serialize + DeserializeOwned>(&self, local: Vec<T>) -> Vec<T> {
        self.all_reduce(local, |mut all, other| {
            all.extend(other);
            all
        })
    }

    /// Concatenates the floats of all processes in any order. For many floats it is far faster than
    /// [`Self::all_gather`].
    pub fn all_gather_floats(&self, local: Vec<f64>) -> Vec<f64> {
        if self.is_single_process() {
            return local;
        }
        let mut all = local.into_iter().flat_map(f64::to_le_bytes).collect();
        self.all_reduce_bytes(&mut all, |all, other, _| {
            all.extend_from_slice(other);
            Ok(())
        });
        all.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect()
    }

    /// Gathers the `values` of each process's sorted `rows`, in the order of the whole table. Every
    /// row has the same number of values.
    pub fn gather_in_order<T: Clone + Serialize + DeserializeOwned>(
        &self,
        rows: &[usize],
        values: Vec<T>,
    ) -> Vec<T> {
        if self.is_single_process() {
            return values;
        }
        let width = values.len() / rows.len().max(1);
        let mut rest = &values[..];
        let of_range = |(span, first): (Range<usize>, usize)| {
            let count = rows.partition_point(|&row| row < span.end)
                - rows.partition_point(|&row| row < span.start);
            (first, rest.split_off(..count * width).unwrap_or_default().to_vec())
        };
        let mut all = self
            .all_gather(self.contiguous_ranges(0..usize::MAX).into_iter().map(of_range).collect());
        all.sort_unstable_by_key(|&(first, _)| first);
        all.into_iter().flat_map(|(_, values)| values).collect()
    }

    /// Whether `local` is true in any process.
    pub fn any(&self, local: bool) -> bool {
        self.all_reduce(local, |a, b| a || b)
    }

    /// The element-wise sum of a vector of integers over all processes.
    pub fn sums<T: Copy + std::ops::Add<Output = T> + Serialize + DeserializeOwned>(
        &self,
        local: Vec<T>,
    ) -> Vec<T> {
        self.all_reduce(local, |a, b| a.into_iter().zip(b).map(|(a, b)| a + b).collect())
    }

    /// The sum of a count over all processes.
    pub fn count(&self, local: usize) -> usize {
        self.all_reduce(local, |a, b| a + b)
    }

    /// Merges each of the `local` sums over all processes, and returns their values.
    pub fn values(&self, local: Vec<OrderFreeSum>) -> Vec<f64> {
        let all = self.all_reduce(local, |mut all, others| {
            all.iter_mut().zip(&others).for_each(|(sum, other)| sum.merge(other));
            all
        });
        all.iter().map(OrderFreeSum::value).collect()
    }

    /// The sum of the `terms` of all processes, whatever their order.
    pub fn sum(&self, terms: impl IntoIterator<Item = f64>) -> f64 {
        let mut sum = OrderFreeSum::default();
        terms.into_iter().for_each(|term| sum.add(term));
        self.values(vec![sum])[0]
    }

    /// Applies `value_of` to each process's first local `row`, and returns the result for the row
    /// that comes first in the whole table.
    pub fn first<T: Clone + Serialize + DeserializeOwned>(
        &self,
        row: Option<usize>,
        value_of: impl Fn(usize) -> T,
    ) -> Option<T> {
        self.gather_in_order(row.as_slice(), row.map(value_of).into_iter().collect())
            .into_iter()
            .next()
    }

    /// Whether the `keys` of all processes are distinct. They must be uniformly spread, like
    /// hashes.
    pub fn are_distinct(&self, mut keys: Vec<u64>) -> bool {
        keys.sort_unstable();
        let passes = self.count(keys.len()).div_ceil(KEYS_AT_ONCE) as u128;
        let mut rest = &keys[..];
        (0..passes).all(|pass| {
            let count = rest.partition_point(|&key| (u128::from(key) * passes) >> 64 == pass);
            let mut all = self.all_gather(rest.split_off(..count).unwrap_or_default().to_vec());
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
        rank: usize,
        to: Vec<Sender<Vec<u8>>>,
        from: Vec<Mutex<Receiver<Vec<u8>>>>,
    }

    impl Communicator for Threads {
        fn rank(&self) -> usize {
            self.rank
        }

        fn size(&self) -> usize {
            self.to.len()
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
            let mut communicators: Vec<_> =
                (0..size).map(|rank| Threads { rank, to: vec![], from: vec![] }).collect();
            for (from, to) in (0..size).flat_map(|from| (0..size).map(move |to| (from, to))) {
                let (sender, receiver) = channel();
                communicators[from].to.push(sender);
                communicators[to].from.push(receiver.into());
            }
            let work = move |communicator: Threads| {
                // Partition p has p rows, and they are dealt out in turn.
                let partitions: Vec<_> = (communicator.rank..8)
                    .step_by(size)
                    .map(|index| PartitionSize { index, rows: index })
                    .collect();
                let rows: Vec<usize> =
                    (0..partitions.iter().map(|partition| partition.rows).sum()).collect();
                let shard = Shard::new(Arc::new(communicator), partitions);
                let positions: Vec<_> = rows.iter().map(|&row| shard.position(row)).collect();
                assert_eq!(shard.gather_in_order(&rows, positions.clone()), Vec::from_iter(0..28));
                assert_eq!(shard.sum(positions.iter().map(|&position| position as f64)), 378.0);
                let keys = |modulus: usize| {
                    positions.iter().map(|position| (position % modulus) as u64).collect()
                };
                assert_eq!(
                    [28, 27].map(|modulus| shard.are_distinct(keys(modulus))),
                    [true, false]
                );
            };
            let threads: Vec<_> = communicators
                .into_iter()
                .map(|communicator| std::thread::spawn(move || work(communicator)))
                .collect();
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        }
    }
}
