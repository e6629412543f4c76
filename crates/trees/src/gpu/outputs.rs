//! Writes a model's answers into another library's array on a CUDA device.

use bytemuck::cast_slice;
use tabmill_base::Result;
use tabmill_device::Buffer;
use tabmill_learn::{DecisionRule, KernelLink, Target};

use super::CudaValues;
use super::kernels::{WRITE_ANSWERS, groups_for};

/// What is written for each row.
#[derive(Clone, Copy, Debug)]
pub enum Answer {
    /// Its raw scores.
    Raw,
    /// Its probabilities or predicted values.
    Responses,
    /// The index of its class, as a 64-bit integer.
    Class,
}

impl CudaValues {
    /// Overwrites this row-major matrix with the `answer` that follows from the raw `scores`.
    pub fn write_answers(
        &self,
        scores: &Buffer,
        (target, link): (&Target, KernelLink),
        answer: Answer,
    ) -> Result<()> {
        let (outputs, width) = (target.outputs(), target.response_count());
        let [rows, columns] = self.shape;
        assert_eq!(columns, [outputs, width, 1][answer as usize], "the array suits the answer");
        assert_eq!([scores.words(), self.source.words()], [2 * rows * outputs, 2 * rows * columns]);
        let DecisionRule { threshold, costs, scores_first_class, .. } = &target.decision;
        let mut decision = vec![target.binary_score_sum(), threshold.unwrap_or_default()];
        decision.extend((0..width).map(|class| costs.get(class).unwrap_or(&1.0)));
        let arguments = [
            rows,
            outputs,
            width,
            link as usize,
            answer as usize,
            usize::from(*scores_first_class),
            usize::from(threshold.is_some()),
            target.positive_class(),
        ];
        let mut queue = self.gpu.queue()?;
        let buffers = [scores, &queue.buffer_from(cast_slice(&decision))?, &self.source];
        queue.run(&WRITE_ANSWERS, &arguments, &buffers, [groups_for(rows), 1])?;
        queue.wait()
    }
}
