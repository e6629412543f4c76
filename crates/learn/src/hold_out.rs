use tabmill_base::random::{Purpose, Stream};

use crate::{Target, Task};

/// The positions, in rising order, of about `share` of the rows, chosen by a hash.
///
/// Each class gives its share, rounded to the nearest row, and keeps at least one row for training.
pub fn hold_out(target: &Target, targets: &[f64], share: f64, seed: u64) -> Vec<usize> {
    let stream = Stream::new(seed, Purpose::HoldOut);
    let mut strata = vec![Vec::new(); target.responses()];
    for (row, &value) in targets.iter().enumerate() {
        strata[if target.task == Task::Regression { 0 } else { value as usize }].push(row);
    }
    let mut held = Vec::new();
    for rows in strata.iter_mut().filter(|rows| !rows.is_empty()) {
        let wanted = ((rows.len() as f64 * share).round() as usize).min(rows.len() - 1);
        rows.select_nth_unstable_by_key(wanted, |&row| stream.bits(row as u64));
        held.extend(&rows[..wanted]);
    }
    held.sort_unstable();
    held
}

#[cfg(test)]
mod tests {
    use tabmill_table::Label;

    use super::*;

    #[test]
    fn each_class_gives_its_share_and_keeps_a_row() {
        let classes = (0..3).map(Label::Int).collect();
        let target =
            Target { name: "y".into(), task: Task::Multiclass, classes, class_names: vec![] };
        let targets = [vec![0.0; 100], vec![1.0; 10], vec![2.0]].concat();
        let held = hold_out(&target, &targets, 0.6, 0);
        let of = |class| held.iter().filter(|&&row| targets[row] == class).count();
        assert_eq!([0.0, 1.0, 2.0].map(of), [60, 6, 0]);
        assert_ne!(held, hold_out(&target, &targets, 0.6, 1));
    }
}
