//! Cholesky factorisation by cuSOLVER and FFTs by cuFFT. Each library is tested before its first
//! use.

use std::sync::Arc;

use bytemuck::pod_collect_to_vec;
use tabmill_base::Result;

use super::{Gpu, Queue};
use crate::driver::cuda::{self, Stream};
use crate::driver::{Buffer, Fault, Library};

impl Gpu {
    /// Returns why `library` cannot be used, if so. Its failure does not count against the GPU.
    pub fn library_problem(self: &Arc<Self>, library: Library) -> Option<&str> {
        let find = || {
            let problem = match self.is_cuda().then(|| cuda::loaded(library)) {
                None => "is only for CUDA",
                Some(None) => "was not found",
                Some(Some(_))
                    if self.queue().is_ok_and(|mut queue| queue.passes_self_test(library)) =>
                {
                    return None;
                }
                Some(Some(_)) => "failed its self-test",
            };
            Some(format!("{} {problem}", library.name()))
        };
        self.physical.library_problems[library as usize].get_or_init(find).as_deref()
    }
}

fn factorise(stream: &mut Stream, matrix: &Buffer, size: usize) -> Result<bool, Fault> {
    assert!(2 * size * size <= matrix.words(), "a matrix lies within its buffer");
    let info = Buffer::new(1, stream.allocate(8)?);
    stream.cholesky(matrix, size as i64, &info)?;
    stream.read(&info, 4, |bytes| bytes == [0; 4])
}

fn plan_fft(
    stream: &mut Stream,
    values: &Buffer,
    lengths: &[usize],
    count: usize,
) -> Result<i32, Fault> {
    assert!(
        4 * count * lengths.iter().product::<usize>() <= values.words(),
        "grids lie within their buffer"
    );
    stream.plan_fft(
        &mut lengths.iter().rev().map(|&length| length as i32).collect::<Vec<_>>(),
        count as i32,
    )
}

impl Queue {
    /// Replaces the lower half of a matrix of doubles, stored by column, with its Cholesky factor.
    /// Returns whether the matrix was positive definite.
    pub fn cholesky(&mut self, matrix: &Buffer, size: usize) -> Result<bool> {
        self.profiled("cholesky", |queue| factorise(queue.cuda(), matrix, size))
    }

    /// Transforms `count` grids of complex doubles, whose first axis varies fastest, runs
    /// `between`, and transforms back without scaling.
    pub fn in_frequency_domain(
        &mut self,
        values: &Buffer,
        lengths: &[usize],
        count: usize,
        between: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let plan =
            self.profiled("plan_fourier", |queue| plan_fft(queue.cuda(), values, lengths, count))?;
        let transform = |queue: &mut Self, sign| {
            queue.profiled("fourier", |queue| queue.cuda().execute_fft(plan, values, sign))
        };
        let done =
            transform(self, -1).and_then(|()| between(self)).and_then(|()| transform(self, 1));
        let dropped = self.cuda().destroy_plan(plan);
        done.and(self.convert_fault(dropped))
    }

    /// Whether the library gives the known answer to a tiny problem.
    fn passes_self_test(&mut self, library: Library) -> bool {
        let (input, expected): (&[f64], &[f64]) = match library {
            Library::CuSolver => (&[4.0, 6.0, 0.0, 25.0], &[2.0, 3.0, 0.0, 4.0]),
            // An impulse at the second position of a grid of four by two.
            Library::CuFft => (
                &std::array::from_fn::<_, 16, _>(|index| f64::from(index == 2)),
                &[[1.0, 0.0, 0.0, -1.0, -1.0, 0.0, 0.0, 1.0]; 2].concat(),
            ),
        };
        let stream = self.cuda();
        let mut run = || {
            let buffer = Buffer::new(2 * input.len(), stream.allocate(8 * input.len())?);
            stream.write(&buffer, 0, bytemuck::cast_slice(input))?;
            match library {
                Library::CuSolver => drop(factorise(stream, &buffer, 2)?),
                Library::CuFft => {
                    let plan = plan_fft(stream, &buffer, &[4, 2], 1)?;
                    stream.execute_fft(plan, &buffer, -1).and(stream.destroy_plan(plan))?;
                }
            }
            stream.read(&buffer, 8 * input.len(), pod_collect_to_vec::<u8, f64>)
        };
        // The factorisation may leave anything above the diagonal.
        let is_right = |(index, (actual, expected)): (usize, (&f64, &f64))| {
            (actual - expected).abs() < 1e-12 || (input.len(), index) == (4, 2)
        };
        run().is_ok_and(|actual| actual.iter().zip(expected).enumerate().all(is_right))
    }
}
