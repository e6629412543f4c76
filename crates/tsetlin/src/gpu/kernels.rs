//! The buffers that the kernels of `tsetlin.wgsl` and `tsetlin.cu` work on.
//!
//! - The *plan* is a head of settings, in the order of [`Settings::plan`], and then three tables: the
//!   live literals, the source of each bit of a patch, and the noise.
//! - *Rows*, *steps*, *planes* and *verdicts* are as on the CPU. To predict, the planes are only the
//!   masks, clause after clause.
//! - *Weights* and *votes* are there twice. A batch reads one copy and prepares the other for the next,
//!   so no thread waits for another.
//! - The votes follow a [head](HEAD): the batch to evaluate, the batch to commit, and a flag for a
//!   driver that cut a loop short. Each kernel tells the other its batch, so launches are all alike
//!   and can be replayed.

use bytemuck::{cast_slice, pod_collect_to_vec};
use tabmill_base::{Error, ErrorKind, Result};
use tabmill_device::{Buffer, Kernel, Queue};

use crate::design::{Aim, Design, Tuning};
use crate::patches::Source;
use crate::training::dice::Dice;

const WGSL: &str = include_str!("tsetlin.wgsl");
static PTX: &str = include_str!("tsetlin.ptx");
const BINDINGS: &[u32] = &[1, 2, 3, 4, 5, 6, 7];
pub static EVALUATE: Kernel =
    Kernel { name: "evaluate_clauses", wgsl: WGSL, bindings: BINDINGS, ptx: PTX };
pub static COMMIT: Kernel =
    Kernel { name: "commit_feedback", wgsl: WGSL, bindings: BINDINGS, ptx: PTX };

pub const HEAD: usize = 4;
/// The word of the plan from which the settings of a stretch of steps start.
pub const STRETCH_AT: usize = 0;

pub struct Settings<'a> {
    pub design: &'a Design,
    /// None to predict.
    pub learning: Option<(&'a Tuning, &'a Dice)>,
    pub live: &'a [u64],
}

impl Settings<'_> {
    pub fn plan(&self) -> Vec<u32> {
        let design = self.design;
        let mut words = vec![0, 0, self.learning.is_none().into(), design.tolerance];
        words.extend([design.is_coalesced, design.aim == Aim::Values].map(u32::from));
        words.extend(self.learning.map_or([0; 8], |(tuning, dice)| {
            let weighted = if tuning.is_weighted { design.heaviest() as u32 } else { 0 };
            let Dice { key, dropout_key, dropout_limit, .. } = *dice;
            [
                tuning.margin as u32,
                tuning.top.into(),
                weighted,
                tuning.full_at,
                key,
                dropout_key,
                dropout_limit,
                0,
            ]
        }));
        let sides =
            design.patches.as_ref().map_or([[0; 3]; 2], |own| [own.starts, own.image.sides]);
        words.extend(sides.as_flattened().iter().map(|&side| side as u32));
        words.extend(cast_slice::<_, u32>(self.live));
        let source = |own: &Source| match *own {
            Source::Pixel(offset) => offset << 2 | 3,
            Source::Beyond { axis, place } => place << 2 | axis,
        } as u32;
        let end = words.len() + 32 * design.words();
        words.extend(design.patches.iter().flat_map(|own| own.sources.iter().map(source)));
        words.resize(end, 3);
        words.extend(self.learning.iter().flat_map(|(_, dice)| cast_slice::<_, u32>(&dice.noise)));
        words
    }
}

pub fn arguments(design: &Design, lessons: usize, batch: usize) -> [usize; 7] {
    let row_words = design.row_bits.div_ceil(32).max(1);
    [design.words(), design.clauses(), design.per_pool, design.voters, lessons, batch, row_words]
}

/// Groups for so many threads, which the kernels number along both axes.
pub fn groups(threads: usize) -> Result<[usize; 2]> {
    if threads > i32::MAX as usize {
        let message =
            "the machine is too large for a GPU. Lower n_clauses or batch_size, or choose cpu";
        return Err(Error::new(ErrorKind::Device, message));
    }
    let groups = threads.div_ceil(Kernel::THREADS);
    let layers = groups.div_ceil(Kernel::MOST_GROUPS).max(1);
    Ok([groups.div_ceil(layers), layers])
}

/// The first `count` votes, once the kernels are seen to have got to the batches in `expected`.
pub fn checked(
    queue: &mut Queue,
    votes: &Buffer,
    count: usize,
    expected: [usize; 2],
) -> Result<Vec<i32>> {
    let mut words: Vec<i32> = queue.read(votes, HEAD + count, pod_collect_to_vec)?;
    if words[..2] != expected.map(|own| own as i32) {
        return Err(queue.distrust("a Tsetlin kernel did not run"));
    }
    if words[2] != 0 {
        let name = queue.gpu().name();
        let message =
            format!("{name} cuts long loops short. Use a smaller patch or batch, or choose cpu");
        return Err(Error::new(ErrorKind::Device, message));
    }
    Ok(words.split_off(HEAD))
}

#[cfg(test)]
mod tests {
    use naga::back::msl;
    use naga::valid::{Capabilities, ValidationFlags, Validator};

    use super::*;

    #[test]
    fn the_wgsl_kernels_translate_to_metal() {
        let module = naga::front::wgsl::parse_str(WGSL).unwrap();
        let info = Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module);
        let options = msl::Options { lang_version: (2, 0), ..Default::default() };
        let (source, _) =
            msl::write_string(&module, &info.unwrap(), &options, &Default::default()).unwrap();
        assert!(
            [&EVALUATE, &COMMIT]
                .iter()
                .all(|own| source.contains(&format!("kernel void {}(", own.name)))
        );
    }
}
