//! Checks every loss's derivatives against finite differences of the metric that reports it.

use tabmill_base::{Context, Silent};
use tabmill_table::Label;

use super::*;
use crate::{Metric, TweedieLoss};

const ROWS: usize = 41;
const STEP: f64 = 1e-4;

fn target(task: Task, loss: Objective, columns: usize) -> Target {
    let classes = match task {
        Task::Binary => 2,
        Task::Multiclass => 3,
        _ => 0,
    };
    let classes = (0..classes).map(Label::Int).collect();
    Target { loss, classes, ..Target::new(vec![String::new(); columns], task) }
}

fn labels_for(target: &Target) -> Labels {
    let column = |shift: usize| {
        let value = |row: usize| match target.task {
            Task::Binary | Task::Multilabel => ((row + shift) % 2) as f64,
            Task::Multiclass | Task::Ranking => (row % 3) as f64,
            _ => 0.5 + ((row + shift) % 7) as f64 / 2.0,
        };
        (0..ROWS).map(value).collect::<Vec<f64>>()
    };
    Labels {
        targets: column(0),
        extra_targets: (1..target.names.len()).map(column).collect(),
        weights: Some((0..ROWS).map(|row| 1.0 + (row % 5) as f64).collect()),
        events: (0..ROWS).map(|row| row % 4 > 0).collect(),
        queries: (0..ROWS as u32).map(|row| row % 4).collect(),
        ..Labels::default()
    }
}

/// Row-major scores. Each output has a separate range, so that quantiles do not cross.
fn scores(outputs: usize) -> Vec<f64> {
    (0..ROWS * outputs)
        .map(|cell| (cell as f64).sin() + 0.3 + 2.0 * (cell % outputs) as f64)
        .collect()
}

fn derivatives(target: &Target, simd: Simd) -> Vec<[f64; 2]> {
    let labels = labels_for(target);
    let outputs = target.outputs();
    if let Some(joint) = JointLoss::new(target, None, || labels.clone()) {
        return joint.derivatives(&scores(1), &Context::new(Some(1), &Silent).unwrap()).unwrap();
    }
    let by_row = scores(outputs);
    let by_output: Vec<f64> =
        (0..by_row.len()).map(|cell| by_row[cell % ROWS * outputs + cell / ROWS]).collect();
    let weights: Vec<f32> = (0..ROWS).map(|row| labels.weight(row) as f32).collect();
    let mut out = vec![[0.0; 2]; by_row.len()];
    let maxima = Loss::new(target, &labels).derivatives(
        simd,
        &by_output,
        &labels,
        0..ROWS,
        &weights,
        &mut out,
    );
    assert_eq!(
        maxima[0].gradient,
        out[..ROWS].iter().map(|pair| pair[0].abs()).fold(0.0, f32::max)
    );
    (0..out.len()).map(|cell| out[cell % outputs * ROWS + cell / outputs].map(f64::from)).collect()
}

/// Each case is a target, the metric that equals its loss, and the ratio of its hessian to the true
/// second derivative. The ratio is `None` if the hessian is only an upper bound.
fn cases() -> Vec<(Target, &'static str, Option<f64>)> {
    use Objective::*;
    let number = |loss| target(Task::Regression, loss, 1);
    let tweedie = |power| number(Tweedie(TweedieLoss { power, has_exposure: false }));
    vec![
        (number(SquaredError), "rmse", Some(1.0)),
        (number(AbsoluteError), "mae", None),
        (number(Huber { delta: 0.7 }), "huber_loss", None),
        (number(Quantile { levels: vec![0.1, 0.8] }), "pinball_loss", None),
        (tweedie(1.0), "poisson_deviance", Some(1.0)),
        (tweedie(1.3), "tweedie_deviance", Some(1.0)),
        (tweedie(2.0), "gamma_deviance", Some(1.0)),
        (target(Task::Regression, AbsoluteError, 2), "mae", None),
        (target(Task::Binary, LogLoss, 1), "log_loss", Some(1.0)),
        (target(Task::Multiclass, LogLoss, 1), "log_loss", Some(1.5)),
        (target(Task::Multilabel, LogLoss, 2), "log_loss", Some(1.0)),
        (target(Task::Survival, Cox { hazard: vec![], slope: None }, 1), "cox_loss", Some(1.0)),
        (
            target(Task::Survival, Aft { scale: 0.6, periods: vec![], shifts: vec![] }, 1),
            "aft_loss",
            Some(1.0),
        ),
        (
            target(
                Task::Survival,
                Aft { scale: 0.6, periods: vec![0.5, 1.0, 2.0], shifts: vec![] },
                1,
            ),
            "aft_loss",
            Some(1.0),
        ),
    ]
}

/// A loss is only defined up to a positive factor, which must be the same for all cells.
fn assert_matches(target: &Target, loss: impl Fn(&[f64]) -> f64, damping: Option<f64>) {
    let analytic = derivatives(target, Simd::PORTABLE);
    let scores = scores(target.outputs());
    let unit = Loss::new(target, &labels_for(target)).score_unit(0);
    let differences = |cell: usize| {
        let [low, middle, high] = [-STEP, 0.0, STEP].map(|shift| {
            let mut scores = scores.clone();
            scores[cell] += shift * unit;
            loss(&scores)
        });
        [(high - low) / (2.0 * STEP), (high - 2.0 * middle + low) / (STEP * STEP)]
    };
    let numeric: Vec<_> = (0..scores.len()).map(differences).collect();
    let size = |derivatives: &[[f64; 2]]| derivatives.iter().map(|pair| pair[0].abs()).sum::<f64>();
    let factor = size(&analytic) / size(&numeric);
    for ([gradient, hessian], [numeric_gradient, numeric_hessian]) in
        analytic.into_iter().zip(numeric)
    {
        let is_near =
            |actual: f64, expected: f64| (actual - expected).abs() < 2e-4 * actual.abs().max(0.1);
        assert!(
            is_near(gradient, factor * numeric_gradient),
            "{:?}: {gradient} {}",
            target.loss,
            factor * numeric_gradient
        );
        match damping {
            Some(damping) => {
                assert!(is_near(hessian, damping * factor * numeric_hessian), "{:?}", target.loss)
            }
            None => assert!(hessian > factor * numeric_hessian - 1e-3, "{:?}", target.loss),
        }
    }
}

#[test]
fn derivatives_match_finite_differences() {
    let context = Context::new(Some(1), &Silent).unwrap();
    for (target, metric, damping) in cases() {
        let metric = Metric::from_name(metric, &target).unwrap();
        let labels = labels_for(&target);
        let loss = |scores: &[f64]| {
            let responses = target.inverse_link(scores, &context).unwrap();
            let score = metric.score(&target, &labels, &responses, &context).unwrap().unwrap();
            if metric == Metric::Rmse { score * score } else { score }
        };
        assert_matches(&target, loss, damping);
    }
}

#[test]
fn ranking_derivatives_match_those_of_a_sum_over_all_pairs() {
    for loss in [Objective::Pairwise, Objective::Lambdamart] {
        let target = target(Task::Ranking, loss, 1);
        let labels = labels_for(&target);
        let fixed = scores(1);
        let query = |row: usize| (0..ROWS).filter(move |other| other % 4 == row % 4);
        let gain = |row: usize| 2f64.powf(labels.targets[row]) - 1.0;
        let discount = |key: &dyn Fn(usize) -> f64, row| {
            1.0 / (2.0 + query(row).filter(|&other| key(other) > key(row)).count() as f64).log2()
        };
        let importance = |high: usize, low: usize| {
            let ideal = |row| gain(row) * discount(&|other| gain(other) + other as f64 / 1e3, row);
            let swap = (discount(&|other| fixed[other], high)
                - discount(&|other| fixed[other], low))
            .abs();
            match target.loss {
                Objective::Pairwise => 1.0 / (query(high).count() - 1) as f64,
                _ => (gain(high) - gain(low)) * swap / query(high).map(ideal).sum::<f64>(),
            }
        };
        let pairs = (0..ROWS).flat_map(|high| query(high).map(move |low| (high, low)));
        let pairs: Vec<_> = pairs
            .filter(|&(high, low)| gain(high) > gain(low))
            .map(|(high, low)| {
                (high, low, importance(high, low) * (labels.weight(high) + labels.weight(low)))
            })
            .collect();
        let loss = |scores: &[f64]| {
            pairs
                .iter()
                .map(|&(high, low, weight)| weight * (scores[low] - scores[high]).exp().ln_1p())
                .sum()
        };
        assert_matches(&target, loss, Some(1.0));
    }
}

#[test]
fn every_simd_level_gives_the_portable_bits() {
    for (target, ..) in cases() {
        for simd in Simd::supported() {
            assert_eq!(derivatives(&target, simd), derivatives(&target, Simd::PORTABLE));
        }
    }
}
