//! The self-test of the kernels that read and write other libraries' arrays on CUDA.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use tabmill_base::{Context, Result, Silent};
use tabmill_device::{Gpu, Producer};
use tabmill_learn::{Objective, Target, Task, argmax};
use tabmill_table::bins::{Binning, RowComparison};
use tabmill_table::{Column, Label, Rows, Schema};

use super::require;
use crate::gpu::{Answer, BinArray, CudaBins, CudaValues};

pub fn self_test(gpu: &Arc<Gpu>) -> Result<()> {
    let (bins, array) = upload(gpu, &[1_u16, 2, 3, 9], [2, 2])?;
    let (bins, fault) = CudaBins::copy(gpu, &bins.source, array, vec![9, 9])?;
    let rows = gpu.queue()?.read(&bins.rows, 2, <[u8]>::to_vec)?;
    require(rows == [1, 3, 0, 0, 2, 9, 0, 0] && fault == Some([1, 1]), "copies of bins")?;
    test_values(gpu)?;
    test_answers(gpu)
}

/// Uploads `items` as a column-major matrix.
fn upload<T: Pod>(
    gpu: &Arc<Gpu>,
    items: &[T],
    shape: [usize; 2],
) -> Result<(CudaValues, BinArray)> {
    let mut queue = gpu.queue()?;
    let source = queue.buffer_from(&pod_collect_to_vec(items))?;
    queue.wait()?;
    let (item_bytes, producer) = (size_of::<T>(), Producer::Finished);
    let array = BinArray { address: 0, shape, item_bytes, is_fortran: true, producer };
    Ok((CudaValues::new(gpu.clone(), source, array), array))
}

fn test_values(gpu: &Arc<Gpu>) -> Result<()> {
    const MAX_BINS: usize = 9;
    let mut values = vec![f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    values.extend((0..60_u16).map(|row| f32::from(row * row % 47) / 3.0 - 7.0).chain([0.0; 20]));
    let rows = Vec::from_iter(0..values.len());
    let context = &Context::new(Some(1), &Silent)?;
    let column = Column::numbers("x", values.as_slice());
    let (declared, resolver) = Default::default();
    let (schema, features, _) =
        Schema::infer(&[&column], Rows::Span(0..rows.len()), &declared, &resolver, context)?;
    let binning = Binning::fit(&schema, &features, MAX_BINS, context)?.0;

    let (matrix, _) = upload(gpu, &values, [rows.len(), 1])?;
    require(matrix.choose_bins(MAX_BINS)?[0].bins == binning.columns[0], "edges of bins")?;
    let bins = matrix.bins(&binning)?.rows;
    let found: Vec<u32> = gpu.queue()?.read(&bins, rows.len(), pod_collect_to_vec)?;
    let expected = values.iter().map(|&value| u32::from(binning.columns[0].bin(value.into())));
    require(expected.eq(found), "bins of values")?;

    let hashes = matrix.hashes()?;
    let pairs = || rows.iter().flat_map(|&row| (0..row).map(move |earlier| (row, earlier)));
    let are_equal = |&(a, b): &(usize, usize)| values[a].to_bits() == values[b].to_bits();
    require(
        pairs().filter(are_equal).eq(pairs().filter(|&(a, b)| hashes[a] == hashes[b]))
            && matrix.equal_pairs(&rows)? == [pairs().filter(are_equal).count() as u64],
        "duplicate rows",
    )
}

fn test_answers(gpu: &Arc<Gpu>) -> Result<()> {
    let scores = [-1.5, 0.25, -70.0, 3.0, -2.0, 9.5];
    let mut target = Target::new(vec![String::new()], Task::Multiclass);
    (target.loss, target.classes) = (Objective::LogLoss, (0..3).map(Label::Int).collect());
    let link = target.kernel_link().expect("the softmax has a kernel");
    let on_device = upload(gpu, &scores, [2, 3])?.0.source;
    let answer = |answer: Answer, width: usize| -> Result<Vec<u64>> {
        let (output, _) = upload(gpu, &vec![u64::MAX; 2 * width], [2, width])?;
        output.write_answers(&on_device, (&target, link), answer)?;
        gpu.queue()?.read(&output.source, 4 * width, pod_collect_to_vec)
    };
    let expected = target.inverse_link(&scores, &Context::new(Some(1), &Silent)?)?;
    let classes = expected.chunks(3).map(|row| argmax(row) as u64);
    require(
        answer(Answer::Responses, 3)? == cast_slice::<_, u64>(&expected)
            && classes.eq(answer(Answer::Class, 1)?),
        "probabilities",
    )
}
