//! How the rows depend on each other: as the options say, or else as a small booster finds.

use serde_json::json;
use tabmill_auto::{
    Backtest, Candidate, Dependence, SearchMode, SplitScheme, Splits, TimeAxis, TimeOrder,
    calendar_times, groups_of, periods,
};
use tabmill_base::text::{count, listed, quoted};
use tabmill_base::{Context, Error, Progress, Result};
use tabmill_learn::{FitInput, Shape};
use tabmill_table::Role;

use super::dataset::Dataset;
use super::spec::FitSpec;
use super::split::SplitData;
use crate::families::FAMILIES;
use crate::model::RowDependence;

/// Under a time limit, the search for a dependence is left out unless about so many fits of the small
/// booster fit in it.
const PROBES_PER_TIME_LIMIT: f64 = 30.0;

#[derive(Default)]
pub struct Structure {
    pub dependence: Dependence,
    /// The series, if the model forecasts.
    pub backtest: Option<Backtest>,
    /// Whether it gets sub-models. A transparent model is instead chosen on the cautious splits.
    pub has_sub_models: bool,
    /// What the model says of it, if there is any.
    pub summary: Option<RowDependence>,
}

/// The small booster that measures a dependence, and compares the ways to adapt to it.
pub fn probe() -> Candidate {
    let settings = [
        ("n_estimators", json!(100)),
        ("learning_rate", json!(0.2)),
        ("max_depth", json!(5)),
        ("n_iter_no_change", json!(10)),
        ("refit", json!(false)),
    ];
    let settings = settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    Candidate { family: FAMILIES[0], settings, is_named: true }
}

fn feature_named(input: FitInput<'_>, name: Option<&String>) -> Option<usize> {
    input.schema.features().position(|column| Some(&column.name) == name)
}

/// The column `order_by`, if it is a feature of dates or numbers.
fn given_axis(spec: &FitSpec, input: FitInput<'_>) -> Option<TimeAxis> {
    let feature = feature_named(input, spec.options.order_by.as_ref())?;
    let column = input
        .schema
        .features()
        .nth(feature)
        .filter(|column| matches!(column.role, Role::Numeric | Role::Datetime))?;
    let features = input.train.features;
    Some(TimeAxis::new(feature, column, &features.values(feature, features.rows())))
}

fn is_search(spec: &FitSpec, input: FitInput<'_>) -> bool {
    spec.candidates.mode == SearchMode::Portfolio
        && spec.snapshot_origin.is_none()
        && Dependence::is_supported(input)
}

/// Whether `order_by` gets a sub-model, so that the main search shuffles the rows.
pub fn orders_by_sub_model(spec: &FitSpec, data: &Dataset<'_>) -> bool {
    let input = data.input(&[]);
    spec.options.horizon.is_some()
        || (is_search(spec, input)
            && !spec.candidates.is_transparent
            && given_axis(spec, input).is_some())
}

/// Finds the structure. For a transparent model it also changes the `split`.
pub fn find(
    spec: &FitSpec,
    data: &Dataset<'_>,
    split: &mut SplitData<'_>,
    context: &Context<'_>,
) -> Result<Structure> {
    let options = &spec.options;
    let input = split.input(&[]);
    if let Some(horizon) = options.horizon {
        return series(spec, input, horizon, context);
    }
    let is_given = orders_by_sub_model(spec, data);
    let is_default = matches!(data.train.scheme, SplitScheme::Random)
        && options.cv.is_none()
        && options.group.is_none()
        && !options.independent_rows
        && data.eval_sets.is_empty()
        && split.mode == SearchMode::Portfolio;
    let dependence = if is_given {
        Dependence {
            time: given_axis(spec, input).map(TimeOrder::Column),
            entity: feature_named(input, options.group_as_feature()),
        }
    } else if is_default && is_search(spec, input) && has_time_to_probe(spec, input) {
        context.report(Progress::Stage("looking for a time or a repeated entity"));
        Dependence::find(input, &probe(), context)?
    } else {
        return Ok(Structure::default());
    };

    let name = |feature: usize| {
        input.schema.features().nth(feature).expect("it is a feature").name.clone()
    };
    let description = dependence.describe(input.schema);
    context.report(Progress::Planned(&description));
    if dependence == Dependence::default() {
        return Ok(Structure::default());
    }
    let summary = RowDependence {
        description,
        time: dependence.axis().map(|axis| name(axis.feature)),
        follows_row_order: dependence.time == Some(TimeOrder::Rows),
        entity: dependence.entity.map(name),
        is_given,
        ..RowDependence::default()
    };
    let has_sub_models = !spec.candidates.is_transparent;
    if !has_sub_models {
        use_cautious_splits(spec, split, dependence)?;
    }
    Ok(Structure { dependence, backtest: None, has_sub_models, summary: Some(summary) })
}

fn has_time_to_probe(spec: &FitSpec, input: FitInput<'_>) -> bool {
    let Candidate { family, settings, .. } = probe();
    let shape = Shape::new(input, 4).with_rows(input.train.labels.rows().min(12_000));
    spec.candidates.time_limit.is_none_or(|limit| {
        PROBES_PER_TIME_LIMIT * family.cost(&shape, &settings).work() <= limit.as_secs_f64()
    })
}

/// Replaces the shuffled folds by grouped ones, or without an entity by forward ones.
fn use_cautious_splits(
    spec: &FitSpec,
    split: &mut SplitData<'_>,
    dependence: Dependence,
) -> Result<()> {
    let features = split.input(&[]).train.features;
    if let Some(entity) = dependence.entity {
        let groups = groups_of(&features.values(entity, features.rows()));
        return split.regroup(spec, groups);
    }
    let mut times = match dependence.axis() {
        Some(axis) => axis.times(features, features.rows()),
        None => (0..features.len()).map(|row| row as f64).collect(),
    };
    // A row without a time is only trained on.
    times.iter_mut().filter(|time| time.is_nan()).for_each(|time| *time = f64::MIN);
    split.splits = Splits::TimeSeries(periods(&times, None)?);
    Ok(())
}

/// The time of a forecast: `order_by`, or else the only column of dates, or of years.
fn forecast_axis(spec: &FitSpec, input: FitInput<'_>) -> Result<TimeAxis> {
    const HINT: &str = "(--order-by, or order_by=)";
    if let Some(name) = &spec.options.order_by {
        return given_axis(spec, input).ok_or_else(|| {
            Error::parameter(format!("a forecast needs column {} as a feature. Do not drop it, and give it the role datetime or numeric", quoted(name)))
        });
    }
    let columns = Vec::from_iter(input.schema.features());
    let mut axes = calendar_times(input);
    if axes.iter().any(|axis| columns[axis.feature].role == Role::Datetime) {
        axes.retain(|axis| columns[axis.feature].role == Role::Datetime);
    }
    match axes[..] {
        [axis] => Ok(axis),
        [] => Err(Error::data(format!(
            "a forecast needs a time, and no column has dates or years. Name the column of times {HINT}"
        ))),
        _ => {
            let names = listed(axes.iter().map(|axis| &columns[axis.feature].name));
            Err(Error::data(format!(
                "the time of the forecast could be any of {names}. Name it {HINT}"
            )))
        }
    }
}

fn series(
    spec: &FitSpec,
    input: FitInput<'_>,
    horizon: usize,
    context: &Context<'_>,
) -> Result<Structure> {
    input.train.features.require_values("a forecast")?;
    let series = &spec.options.series;
    let keys = Vec::from_iter(series.iter().filter_map(|name| feature_named(input, Some(name))));
    let axis = forecast_axis(spec, input)?;
    context.report(Progress::Stage("smoothing the series"));
    let backtest = Backtest::new(input, &keys, axis, horizon, spec.candidates.effort, context)?;
    let layout = &backtest.history.layout;
    let columns = Vec::from_iter(input.schema.features());
    let time = columns[axis.feature].name.clone();
    let step = layout.describe_step();
    let description = format!(
        "{} series in steps of {step} of {}, forecast {} ahead and scored on backtests",
        tabmill_base::text::grouped(backtest.history.count()),
        quoted(&time),
        count(horizon, "step")
    );
    context.report(Progress::Planned(&description));
    let summary = RowDependence {
        description,
        time: Some(time),
        is_given: true,
        series: series.clone(),
        horizon: Some(horizon),
        step: Some(step),
        known_ahead: layout
            .known_ahead
            .iter()
            .map(|&feature| columns[feature].name.clone())
            .collect(),
        ..RowDependence::default()
    };
    let dependence = Dependence { time: Some(TimeOrder::Column(axis)), entity: None };
    Ok(Structure {
        dependence,
        backtest: Some(backtest),
        has_sub_models: true,
        summary: Some(summary),
    })
}
