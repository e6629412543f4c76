//! Dense algebra and Fourier transforms by NVIDIA's libraries, each tried before it is trusted.

use std::sync::Arc;

use bytemuck::pod_collect_to_vec;
use tabmill_base::Result;

use crate::cuda::{self, Stream};
use crate::gpu::{Buffer, Fault, Gpu, Queue};

/// A library that a CUDA device may have.
#[derive(Clone, Copy, Debug)]
pub enum Library {
    /// For [`Queue::cholesky`].
    Solver,
    /// For [`Queue::fourier`].
    Fourier,
}

impl Library {
    /// As NVIDIA spells it.
    pub fn name(self) -> &'static str {
        ["cuSOLVER", "cuFFT"][self as usize]
    }
}

impl Gpu {
    /// Why `library` cannot be used, if it cannot. Its failure does not count against the GPU.
    pub fn lack(self: &Arc<Self>, library: Library) -> Option<&str> {
        let find = || {
            let problem = match self.is_cuda().then(|| cuda::loaded(library)) {
                None => "is only for CUDA",
                Some(None) => "was not found",
                Some(Some(_)) if self.queue().is_ok_and(|mut queue| queue.passes(library)) => {
                    return None;
                }
                Some(Some(_)) => "failed its self-test",
            };
            Some(format!("{} {problem}", library.name()))
        };
        self.adapter.library_problems[library as usize].get_or_init(find).as_deref()
    }
}

fn factorise(stream: &mut Stream, matrix: &Buffer, size: usize) -> Result<bool, Fault> {
    assert!(2 * size * size <= matrix.words(), "a matrix lies within its buffer");
    let outcome = Buffer::new(1, stream.allocate(8)?);
    stream.cholesky(matrix, size as i64, &outcome)?;
    stream.read(&outcome, 4, |bytes| bytes == [0; 4])
}

fn plan(
    stream: &mut Stream,
    values: &Buffer,
    lengths: &[usize],
    count: usize,
) -> Result<i32, Fault> {
    assert!(
        4 * count * lengths.iter().product::<usize>() <= values.words(),
        "grids lie within their buffer"
    );
    stream.plan_fourier(
        &mut lengths.iter().rev().map(|&own| own as i32).collect::<Vec<_>>(),
        count as i32,
    )
}

impl Queue {
    /// Replaces the lower half of a matrix of doubles, stored by column, with its Cholesky factor.
    /// Says whether it had one.
    pub fn cholesky(&mut self, matrix: &Buffer, size: usize) -> Result<bool> {
        self.step("cholesky", |queue| factorise(queue.cuda(), matrix, size))
    }

    /// Transforms `count` grids of complex doubles, whose first axis varies fastest, runs `between`,
    /// and transforms back without scaling.
    pub fn fourier(
        &mut self,
        values: &Buffer,
        lengths: &[usize],
        count: usize,
        between: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let plan = self.step("plan_fourier", |queue| plan(queue.cuda(), values, lengths, count))?;
        let step = |queue: &mut Self, sign| {
            queue.step("fourier", |queue| queue.cuda().fourier(plan, values, sign))
        };
        let done = step(self, -1).and_then(|()| between(self)).and_then(|()| step(self, 1));
        let dropped = self.cuda().drop_plan(plan);
        done.and(self.told(dropped))
    }

    /// Whether the library gives a known answer.
    fn passes(&mut self, library: Library) -> bool {
        let (given, truth): (&[f64], &[f64]) = match library {
            Library::Solver => (&[4.0, 6.0, 0.0, 25.0], &[2.0, 3.0, 0.0, 4.0]),
            // An impulse at the second place of a grid of four by two.
            Library::Fourier => (
                &std::array::from_fn::<_, 16, _>(|place| f64::from(place == 2)),
                &[[1.0, 0.0, 0.0, -1.0, -1.0, 0.0, 0.0, 1.0]; 2].concat(),
            ),
        };
        let stream = self.cuda();
        let mut run = || {
            let buffer = Buffer::new(2 * given.len(), stream.allocate(8 * given.len())?);
            stream.write(&buffer, 0, bytemuck::cast_slice(given))?;
            match library {
                Library::Solver => drop(factorise(stream, &buffer, 2)?),
                Library::Fourier => {
                    let plan = plan(stream, &buffer, &[4, 2], 1)?;
                    stream.fourier(plan, &buffer, -1).and(stream.drop_plan(plan))?;
                }
            }
            stream.read(&buffer, 8 * given.len(), pod_collect_to_vec::<u8, f64>)
        };
        // The factorisation may leave anything above the diagonal.
        let is_right = |(place, (own, truth)): (usize, (&f64, &f64))| {
            (own - truth).abs() < 1e-12 || (given.len(), place) == (4, 2)
        };
        run().is_ok_and(|found| found.iter().zip(truth).enumerate().all(is_right))
    }
}
