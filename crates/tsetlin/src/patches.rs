//! Images, and the patches that convolution slides over them.
//!
//! Everything has three axes; the first are of length 1 in an image that has fewer. An encoded image
//! is *planes* of one bit a pixel. A patch has its part of each plane, and then for each axis the bits
//! "starts beyond 0", "starts beyond 1" and so on.

use bytemuck::cast_slice_mut;

use crate::bits::{Line, Literal, low, window};

/// How the features of a row lie in space. The channels of a pixel are neighbouring features.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Image {
    /// How many of the three axes the user has.
    pub axes: usize,
    pub sides: [usize; 3],
    pub channels: usize,
}

impl Image {
    pub fn pixels(&self) -> usize {
        self.sides.iter().product()
    }

    /// As the user gives it.
    pub fn shape(&self) -> Vec<usize> {
        let channels = (self.channels > 1).then_some(self.channels);
        self.sides[3 - self.axes..].iter().copied().chain(channels).collect()
    }
}

/// The point with this number, in a box that is walked along its last axis first.
#[inline(always)]
pub fn point(number: usize, sides: [usize; 3]) -> [usize; 3] {
    [number / sides[2] / sides[1], number / sides[2] % sides[1], number % sides[2]]
}

#[inline(always)]
pub fn number(point: [usize; 3], sides: [usize; 3]) -> usize {
    (point[0] * sides[1] + point[1]) * sides[2] + point[2]
}

/// What a bit of a patch is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// The image's bit with this number, for the first patch.
    Pixel(usize),
    /// Whether the patch starts beyond a place on an axis.
    Beyond { axis: usize, place: usize },
}

/// Up to 32 bits that lie side by side both in the image and in what is copied from it.
#[derive(Clone, Copy, Debug)]
struct Piece {
    from: usize,
    to: usize,
    count: usize,
}

#[derive(Clone, Debug)]
pub struct Patches {
    pub image: Image,
    pub sides: [usize; 3],
    /// How many places a patch can start at along each axis.
    pub starts: [usize; 3],
    /// For each bit of a patch.
    pub sources: Vec<Source>,
    /// For each patch, the number of its first pixel.
    pub anchors: Vec<usize>,
    /// From an image to one patch, and to one pixel of every patch.
    within: Vec<Piece>,
    across: Vec<Piece>,
    /// The place of the first bit of each axis's positions.
    positions: [usize; 3],
}

impl Patches {
    pub fn new(image: Image, sides: [usize; 3], planes: usize) -> Self {
        let starts = std::array::from_fn(|axis| image.sides[axis] + 1 - sides[axis]);
        let offsets = |of: [usize; 3]| {
            (0..of.iter().product()).map(move |own| number(point(own, of), image.sides))
        };
        let pixels: Vec<usize> = (0..planes)
            .flat_map(|plane| offsets(sides).map(move |own| plane * image.pixels() + own))
            .collect();
        let mut sources: Vec<_> = pixels.iter().copied().map(Source::Pixel).collect();
        let positions = [0, 1, 2].map(|axis| {
            let first = sources.len();
            sources.extend((0..starts[axis] - 1).map(|place| Source::Beyond { axis, place }));
            first
        });
        let anchors: Vec<usize> = offsets(starts).collect();
        let within = pieces(&pixels, 32);
        let across = pieces(&anchors, 64);
        Self { image, sides, starts, sources, anchors, within, across, positions }
    }

    pub fn count(&self) -> usize {
        self.anchors.len()
    }

    /// The lines that hold a bit for each patch.
    pub fn lines(&self) -> usize {
        self.count().div_ceil(Line::BITS)
    }

    /// Writes the bits of one patch of an image.
    #[inline(always)]
    pub fn cut(&self, image: &[u32], patch: usize, bits: &mut [u32]) {
        bits.fill(0);
        let anchor = self.anchors[patch];
        for piece in &self.within {
            bits[piece.to / 32] |=
                (window(image, anchor + piece.from, piece.count) as u32) << (piece.to % 32);
        }
        for (first, beyond) in self.positions.into_iter().zip(point(patch, self.starts)) {
            let mut at = first;
            let end = first + beyond;
            while at < end {
                bits[at / 32] |= (low(end - at) << (at % 32)) as u32;
                at = at / 32 * 32 + 32;
            }
        }
    }

    /// Room for [`Self::spread`], with the literals that no image changes.
    pub fn blank(&self, words: usize) -> Vec<Line> {
        let mut table = vec![Line::ZERO; 64 * words * self.lines()];
        for (bit, source) in self.sources.iter().enumerate() {
            let &Source::Beyond { axis, place } = source else { continue };
            for patch in 0..self.count() {
                let is_negated = point(patch, self.starts)[axis] <= place;
                let line = patch / Line::BITS * 64 * words + Literal { bit, is_negated }.place();
                table[line].0[patch % Line::BITS / 64] |= 1 << (patch % 64);
            }
        }
        table
    }

    /// For each line of patches and each literal, in which of them it is true. One AND then serves
    /// 512 patches.
    #[inline(always)]
    pub fn spread(&self, image: &[u32], table: &mut [Line], scratch: &mut Vec<Line>) {
        scratch.resize(self.lines(), Line::ZERO);
        let literals = table.len() / self.lines();
        for (bit, source) in self.sources.iter().enumerate() {
            let &Source::Pixel(offset) = source else { break };
            scratch.fill(Line::ZERO);
            let words: &mut [u64] = cast_slice_mut(scratch);
            for piece in &self.across {
                words[piece.to / 64] |=
                    window(image, offset + piece.from, piece.count) << (piece.to % 64);
            }
            let place = Literal { bit, is_negated: false }.place();
            for (line, &own) in scratch.iter().enumerate() {
                table[line * literals + place] = own;
                table[line * literals + place + 32] = !own;
            }
        }
    }
}

/// Groups the bits at `places`, for copying to words of so many bits.
fn pieces(places: &[usize], word_bits: usize) -> Vec<Piece> {
    let mut pieces: Vec<Piece> = Vec::new();
    for (to, &from) in places.iter().enumerate() {
        match pieces.last_mut() {
            Some(last)
                if last.from + last.count == from && last.count < 32 && to % word_bits > 0 =>
            {
                last.count += 1;
            }
            _ => pieces.push(Piece { from, to, count: 1 }),
        }
    }
    pieces
}
