//! Images, and the patches that convolution slides over them.
//!
//! All shapes have three axes, and an image with fewer has leading axes of length 1. An encoded
//! image is a stack of *planes* with one bit for each pixel. A patch has its part of each plane,
//! followed by a thermometer code of its position on each axis: "starts beyond 0", "starts beyond
//! 1" and so on.

use bytemuck::cast_slice_mut;

use crate::bits::{Line, Literal, low_bits, read_bits};

/// How the features of a row lie in space. The channels of a pixel are neighbouring features.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Image {
    /// How many of the three axes the user's images have.
    pub axes: usize,
    pub sides: [usize; 3],
    pub channels: usize,
}

impl Image {
    pub fn pixels(&self) -> usize {
        self.sides.iter().product()
    }

    /// The shape in the form of the parameter `input_shape`.
    pub fn shape(&self) -> Vec<usize> {
        let channels = (self.channels > 1).then_some(self.channels);
        self.sides[3 - self.axes..].iter().copied().chain(channels).collect()
    }
}

/// The coordinates of a flat index, in row-major order.
#[inline(always)]
pub fn unravel_index(index: usize, sides: [usize; 3]) -> [usize; 3] {
    [index / sides[2] / sides[1], index / sides[2] % sides[1], index % sides[2]]
}

#[inline(always)]
pub fn ravel_index(point: [usize; 3], sides: [usize; 3]) -> usize {
    (point[0] * sides[1] + point[1]) * sides[2] + point[2]
}

/// Where a bit of a patch comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// The bit of the image with this index, if the patch is the first.
    Pixel(usize),
    /// Whether the patch starts beyond a position on an axis.
    Beyond { axis: usize, position: usize },
}

/// Up to 32 bits that are consecutive both in the image and in what is copied from it.
#[derive(Clone, Copy, Debug)]
struct BitRun {
    from: usize,
    to: usize,
    count: usize,
}

#[derive(Clone, Debug)]
pub struct Patches {
    pub image: Image,
    pub sides: [usize; 3],
    /// The number of positions at which a patch can start, along each axis.
    pub starts: [usize; 3],
    /// The source of each bit of a patch.
    pub sources: Vec<Source>,
    /// The index of each patch's first pixel.
    pub anchors: Vec<usize>,
    /// The runs that copy one patch out of an image.
    patch_runs: Vec<BitRun>,
    /// The runs that copy the same pixel of every patch out of an image.
    pixel_runs: Vec<BitRun>,
    /// For each axis, the index of its first position bit in a patch.
    position_bits: [usize; 3],
}

impl Patches {
    pub fn new(image: Image, sides: [usize; 3], planes: usize) -> Self {
        let starts = std::array::from_fn(|axis| image.sides[axis] + 1 - sides[axis]);
        let offsets = |extent: [usize; 3]| {
            (0..extent.iter().product())
                .map(move |index| ravel_index(unravel_index(index, extent), image.sides))
        };
        let pixels: Vec<usize> = (0..planes)
            .flat_map(|plane| offsets(sides).map(move |offset| plane * image.pixels() + offset))
            .collect();
        let mut sources: Vec<_> = pixels.iter().copied().map(Source::Pixel).collect();
        let position_bits = [0, 1, 2].map(|axis| {
            let first = sources.len();
            sources.extend((0..starts[axis] - 1).map(|position| Source::Beyond { axis, position }));
            first
        });
        let anchors: Vec<usize> = offsets(starts).collect();
        let patch_runs = bit_runs(&pixels, 32);
        let pixel_runs = bit_runs(&anchors, 64);
        Self { image, sides, starts, sources, anchors, patch_runs, pixel_runs, position_bits }
    }

    pub fn count(&self) -> usize {
        self.anchors.len()
    }

    /// The number of lines that hold one bit for each patch.
    pub fn lines(&self) -> usize {
        self.count().div_ceil(Line::BITS)
    }

    /// Writes the bits of one patch of an image.
    #[inline(always)]
    pub fn extract(&self, image: &[u32], patch: usize, bits: &mut [u32]) {
        bits.fill(0);
        let anchor = self.anchors[patch];
        for run in &self.patch_runs {
            bits[run.to / 32] |=
                (read_bits(image, anchor + run.from, run.count) as u32) << (run.to % 32);
        }
        for (first, beyond) in self.position_bits.into_iter().zip(unravel_index(patch, self.starts))
        {
            let mut bit = first;
            let end = first + beyond;
            while bit < end {
                bits[bit / 32] |= (low_bits(end - bit) << (bit % 32)) as u32;
                bit = bit / 32 * 32 + 32;
            }
        }
    }

    /// A table for [`Self::fill_truth_table`]. It has the position literals, which no image
    /// changes.
    pub fn new_truth_table(&self, words: usize) -> Vec<Line> {
        let mut table = vec![Line::ZERO; 64 * words * self.lines()];
        for (bit, source) in self.sources.iter().enumerate() {
            let &Source::Beyond { axis, position } = source else { continue };
            for patch in 0..self.count() {
                let is_negated = unravel_index(patch, self.starts)[axis] <= position;
                let line = patch / Line::BITS * 64 * words + Literal { bit, is_negated }.position();
                table[line].0[patch % Line::BITS / 64] |= 1 << (patch % 64);
            }
        }
        table
    }

    /// Writes, for each line of patches and each literal, the patches in which the literal is true.
    /// One AND then tests a literal in 512 patches.
    #[inline(always)]
    pub fn fill_truth_table(&self, image: &[u32], table: &mut [Line], scratch: &mut Vec<Line>) {
        scratch.resize(self.lines(), Line::ZERO);
        let literals = table.len() / self.lines();
        for (bit, source) in self.sources.iter().enumerate() {
            let &Source::Pixel(offset) = source else { break };
            scratch.fill(Line::ZERO);
            let words: &mut [u64] = cast_slice_mut(scratch);
            for run in &self.pixel_runs {
                words[run.to / 64] |=
                    read_bits(image, offset + run.from, run.count) << (run.to % 64);
            }
            let position = Literal { bit, is_negated: false }.position();
            for (line, &patches) in scratch.iter().enumerate() {
                table[line * literals + position] = patches;
                table[line * literals + position + 32] = !patches;
            }
        }
    }
}

/// Groups the bits at `positions` into runs, none of which crosses a destination word of
/// `word_bits`.
fn bit_runs(positions: &[usize], word_bits: usize) -> Vec<BitRun> {
    let mut runs: Vec<BitRun> = Vec::new();
    for (to, &from) in positions.iter().enumerate() {
        match runs.last_mut() {
            Some(last)
                if last.from + last.count == from && last.count < 32 && to % word_bits > 0 =>
            {
                last.count += 1;
            }
            _ => runs.push(BitRun { from, to, count: 1 }),
        }
    }
    runs
}
