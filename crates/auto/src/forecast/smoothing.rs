//! Exponential smoothing. Many Holt-Winters filters run over a series, and their forecasts are
//! averaged with weights that follow their recent errors.

use tabmill_base::math::{exp, ln};

const LEVEL_RATES: [f64; 5] = [0.05, 0.15, 0.35, 0.65, 0.95];
const SEASON_RATES: [f64; 2] = [0.03, 0.25];
const SLOPES: [Slope; 4] = [
    Slope { start: 0.0, rate: 0.0, damping: 0.0 },
    Slope { start: 0.7, rate: 0.0, damping: 0.995 },
    Slope { start: 1.0, rate: 0.08, damping: 0.97 },
    Slope { start: 1.0, rate: 0.35, damping: 0.88 },
];
/// A shorter series gets no slope.
const MIN_VALUES_FOR_SLOPE: usize = 6;
/// The floor of a seasonal factor, which errors are divided by.
const MIN_FACTOR: f64 = 0.05;
/// A filter with less weight than this is dropped.
const MIN_WEIGHT: f64 = 1e-4;

#[derive(Clone, Copy)]
struct Slope {
    /// The fraction of the series' overall slope that it starts from.
    start: f64,
    /// The fraction of a change of level that it takes up.
    rate: f64,
    damping: f64,
}

#[derive(Clone)]
struct Season {
    /// One for each step of the cycle. A single zero stands for no season.
    effects: Vec<f64>,
    is_multiplicative: bool,
}

impl Season {
    fn apply(&self, level: f64, step: usize) -> f64 {
        let effect = self.effects[step % self.effects.len()];
        if self.is_multiplicative { level * effect } else { level + effect }
    }

    fn remove(&self, value: f64, step: usize) -> f64 {
        let effect = self.effects[step % self.effects.len()];
        if self.is_multiplicative { value / effect } else { value - effect }
    }

    /// A classical decomposition, with effects that are shrunk as far as they are noise.
    fn estimate(values: &[f64], cycle: usize, is_multiplicative: bool) -> Option<Self> {
        let levels = moving_average(values, cycle)?;
        if is_multiplicative
            && (values.iter().any(|&value| value < 0.0) || levels.iter().any(|&level| level <= 0.0))
        {
            return None;
        }
        let mut sums = vec![0.0; cycle];
        let mut counts = vec![0.0_f64; cycle];
        let mut squares = 0.0;
        for (step, (value, level)) in
            values.iter().zip(levels).enumerate().filter(|(_, (value, _))| !value.is_nan())
        {
            let effect = if is_multiplicative { value / level - 1.0 } else { value - level };
            sums[step % cycle] += effect;
            counts[step % cycle] += 1.0;
            squares += effect * effect;
        }
        let means =
            Vec::from_iter(sums.iter().zip(&counts).map(|(sum, count)| sum / count.max(1.0)));
        let between: f64 = means.iter().zip(&sums).map(|(mean, sum)| mean * sum).sum();
        let noise = (squares - between) / (counts.iter().sum::<f64>() - cycle as f64).max(1.0);
        let kept = 1.0 - noise * cycle as f64 / between;
        let effect = |mean: &f64| {
            if is_multiplicative { (1.0 + kept * mean).max(MIN_FACTOR) } else { kept * mean }
        };
        (kept > 0.0)
            .then(|| Self { effects: means.iter().map(effect).collect(), is_multiplicative })
    }
}

/// The centred mean of one cycle at each step, continued straight at both ends. `None` with fewer
/// than two cycles.
fn moving_average(values: &[f64], cycle: usize) -> Option<Vec<f64>> {
    let last = values.len().checked_sub(cycle).filter(|&last| last >= cycle)?;
    // A missing value is taken from the cycle before, or else from the step before.
    let mut filled = values.to_vec();
    let mut totals = vec![0.0];
    for step in 0..values.len() {
        if filled[step].is_nan() {
            let before = step.checked_sub(cycle).or(step.checked_sub(1));
            filled[step] = before.map_or(values[values.len() - 1], |before| filled[before]);
        }
        totals.push(totals[step] + filled[step]);
    }
    let mean_from = |start: usize| (totals[start + cycle] - totals[start]) / cycle as f64;
    let level = |step: usize| {
        let start = step as f64 - (cycle - 1) as f64 / 2.0;
        let (from, to) = match start {
            ..0.0 => (0, cycle),
            _ if start >= last as f64 => (last - cycle, last),
            _ => (start as usize, start as usize + 1),
        };
        mean_from(from)
            + (mean_from(to) - mean_from(from)) * (start - from as f64) / (to - from) as f64
    };
    Some((0..values.len()).map(level).collect())
}

/// The least-squares slope of a series without its `season`.
fn overall_slope(values: &[f64], season: &Season) -> f64 {
    let points = || values.iter().enumerate().filter(|(_, value)| !value.is_nan());
    let centre = points().map(|(step, _)| step as f64).sum::<f64>() / points().count() as f64;
    let spread: f64 = points().map(|(step, _)| (step as f64 - centre).powi(2)).sum();
    points().map(|(step, &value)| (step as f64 - centre) * season.remove(value, step)).sum::<f64>()
        / spread.max(1.0)
}

/// The sum of the damped slopes of so many `steps`, for a slope of 1.
fn damped_steps(damping: f64, steps: usize) -> f64 {
    if damping == 0.0 {
        0.0
    } else {
        damping * (1.0 - exp(steps as f64 * ln(damping))) / (1.0 - damping)
    }
}

/// One filter, after the last value.
struct Filter {
    level: f64,
    slope: f64,
    damping: f64,
    level_rate: f64,
    season: Season,
    /// The weighted mean absolute error one step ahead, and further ahead.
    errors: [f64; 2],
    last_errors: [f64; 3],
    /// Its weight in forecasts of those two distances.
    weights: [f64; 2],
}

/// A series, and how much an error counts at each step.
struct Scoring<'a> {
    values: &'a [f64],
    recency: Vec<f64>,
    far: usize,
}

impl Scoring<'_> {
    fn run(
        &self,
        season: Season,
        season_rate: f64,
        level_rate: f64,
        slope: Slope,
        overall: f64,
    ) -> Filter {
        let Self { values, recency, far } = self;
        let mut filter = Filter {
            level: 0.0,
            slope: slope.start * overall,
            damping: slope.damping,
            level_rate,
            season,
            errors: [0.0; 2],
            last_errors: [0.0; 3],
            weights: [0.0; 2],
        };
        let far_steps = damped_steps(slope.damping, *far);
        let mut scored = [f64::MIN_POSITIVE; 2];
        let mut seen = 0.0;
        for (step, &value) in values.iter().enumerate() {
            // A slope that is never updated is damped only in forecasts.
            if slope.rate > 0.0 {
                filter.slope *= slope.damping;
            }
            filter.level += filter.slope;
            if value.is_nan() {
                continue;
            }
            let error = value - filter.season.apply(filter.level, step);
            seen += 1.0;
            // The first values are averaged, so no initial level is needed.
            let change =
                level_rate.max(1.0 / seen) * (filter.season.remove(value, step) - filter.level);
            filter.level += change;
            if seen > 1.0 {
                filter.slope += slope.rate * change;
                filter.errors[0] += recency[step] * error.abs();
                scored[0] += recency[step];
                filter.last_errors = [error, filter.last_errors[0], filter.last_errors[1]];
                let Season { effects, is_multiplicative } = &mut filter.season;
                let cycle = effects.len();
                let effect = &mut effects[step % cycle];
                match is_multiplicative {
                    true if filter.level > 0.0 => {
                        *effect = (*effect + season_rate * (value / filter.level - *effect))
                            .max(MIN_FACTOR)
                    }
                    true => {}
                    false => *effect += season_rate * (value - filter.level - *effect),
                }
            }
            if let Some(later) = values.get(step + far).filter(|later| !later.is_nan()) {
                let forecast =
                    filter.season.apply(filter.level + far_steps * filter.slope, step + far);
                filter.errors[1] += recency[step + far] * (later - forecast).abs();
                scored[1] += recency[step + far];
            }
        }
        filter.errors = [0, 1].map(|distance| filter.errors[distance] / scored[distance]);
        filter
    }
}

/// A forecast, and what it is made of.
#[derive(Clone, Copy, Default)]
pub struct SmoothedForecast {
    pub value: f64,
    /// The parts of the value that the slope and the season add.
    pub slope: f64,
    pub season: f64,
    /// The forecasts of the filters that forget slowest, and fastest.
    pub slow: f64,
    pub fast: f64,
}

/// The filters of one series.
pub struct Smoother {
    filters: Vec<Filter>,
    steps: usize,
    far: usize,
}

impl Smoother {
    /// Runs over `values`, of which the last is present. The filters are judged one step ahead, and
    /// near the `horizon`.
    pub fn new(values: &[f64], cycles: impl Iterator<Item = usize>, horizon: usize) -> Self {
        let mut seasons = vec![Season { effects: vec![0.0], is_multiplicative: false }];
        let mut longest = 1;
        for cycle in cycles {
            seasons.extend([false, true].into_iter().filter_map(|is_multiplicative| {
                Season::estimate(values, cycle, is_multiplicative)
            }));
            longest = cycle;
        }
        let memory = (3 * longest).max(40) as f64;
        let recency =
            Vec::from_iter((0..values.len()).rev().map(|age| exp(-(age as f64) / memory)));
        let present = || values.iter().zip(&recency).filter(|(value, _)| !value.is_nan());
        let sample_size: f64 = present().map(|(_, weight)| weight).sum();
        let slopes =
            &SLOPES[..if present().count() < MIN_VALUES_FOR_SLOPE { 1 } else { SLOPES.len() }];
        let far = (2 * horizon).div_ceil(3).min(values.len() / 3).max(1);
        let scoring = Scoring { values, recency, far };

        let mut filters = Vec::new();
        for season in &seasons {
            let overall = overall_slope(values, season);
            let season_rates = if season.effects.len() == 1 { &[0.0][..] } else { &SEASON_RATES };
            for &season_rate in season_rates {
                for level_rate in LEVEL_RATES {
                    filters.extend(slopes.iter().map(|&slope| {
                        scoring.run(season.clone(), season_rate, level_rate, slope, overall)
                    }));
                }
            }
        }

        // A weight is a tempered likelihood. Errors further ahead overlap, and so count for less.
        let near_size = (0.6 * sample_size).min(30.0);
        let far_size = (sample_size / far as f64).clamp(1.0, 20.0);
        let log_errors =
            |filter: &Filter| filter.errors.map(|error| ln(error.clamp(1e-300, 1e300)));
        for (distance, sizes) in
            [[near_size, 0.0], [near_size / 3.0, far_size]].into_iter().enumerate()
        {
            let score = |filter: &Filter| {
                log_errors(filter).iter().zip(sizes).map(|(error, size)| -size * error).sum::<f64>()
            };
            let best = filters.iter().map(score).fold(f64::MIN, f64::max);
            let total: f64 = filters.iter().map(|filter| exp(score(filter) - best)).sum();
            filters
                .iter_mut()
                .for_each(|filter| filter.weights[distance] = exp(score(filter) - best) / total);
        }
        let [slowest, .., fastest] = LEVEL_RATES;
        let best_with = |rate: f64| {
            let with_rate = (0..filters.len()).filter(|&index| filters[index].level_rate == rate);
            with_rate.min_by(|&a, &b| filters[a].errors[0].total_cmp(&filters[b].errors[0]))
        };
        let extremes = [slowest, fastest].map(best_with);
        let is_kept = |(index, filter): &(usize, Filter)| {
            extremes.contains(&Some(*index))
                || filter.weights.iter().any(|&weight| weight > MIN_WEIGHT)
        };
        let mut filters = Vec::from_iter(
            filters.into_iter().enumerate().filter(is_kept).map(|(_, filter)| filter),
        );
        filters.sort_by(|a, b| a.errors[0].total_cmp(&b.errors[0]));
        Self { filters, steps: values.len(), far }
    }

    /// The mean of a `part` of the filters, with the weights for so many steps `ahead`.
    fn mean(&self, ahead: usize, part: impl Fn(&Filter) -> f64) -> f64 {
        let far_share = self.far_share(ahead).min(1.0);
        let weight = |filter: &Filter| {
            filter.weights[0] + far_share * (filter.weights[1] - filter.weights[0])
        };
        self.filters.iter().map(|filter| weight(filter) * part(filter)).sum::<f64>()
            / self.filters.iter().map(weight).sum::<f64>()
    }

    /// 0 for one step ahead and 1 for the further distance, on a logarithmic scale.
    fn far_share(&self, ahead: usize) -> f64 {
        ln(ahead as f64) / ln(self.far.max(2) as f64)
    }

    pub fn forecast(&self, ahead: usize) -> SmoothedForecast {
        let slope = |filter: &Filter| damped_steps(filter.damping, ahead) * filter.slope;
        let value = |filter: &Filter| {
            filter.season.apply(filter.level + slope(filter), self.steps - 1 + ahead)
        };
        let [slowest, .., fastest] = LEVEL_RATES;
        let best_with = |rate: f64| {
            self.filters.iter().find(|filter| filter.level_rate == rate).map_or(f64::NAN, value)
        };
        let mut forecast = SmoothedForecast {
            value: self.mean(ahead, value),
            slope: self.mean(ahead, slope),
            slow: best_with(slowest),
            fast: best_with(fastest),
            season: 0.0,
        };
        forecast.season = forecast.value - forecast.slope - self.mean(ahead, |filter| filter.level);
        forecast
    }

    /// The mean absolute error that the series has had so many steps `ahead`.
    pub fn error(&self, ahead: usize) -> f64 {
        let near = self.mean(1, |filter| filter.errors[0]);
        let far = self.mean(self.far, |filter| filter.errors[1]);
        let growth = if near > 0.0 { (far / near).clamp(1.0, self.far as f64) } else { 1.0 };
        // The growth is measured on few independent errors, and so is pulled towards a usual one.
        near * exp(0.7 * self.far_share(ahead) * ln(growth) + 0.3 * 0.3 * ln(ahead as f64))
    }

    /// The error of one step ahead, so many steps `ago`; up to 2.
    pub fn last_error(&self, ago: usize) -> f64 {
        self.mean(1, |filter| filter.last_errors[ago])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_growing_season_is_continued_across_missing_values() {
        let exact = |step: usize| (100.0 + step as f64) * [0.8, 1.0, 1.3, 0.9][step % 4];
        let values =
            Vec::from_iter((0..60).map(|step| if step % 17 == 5 { f64::NAN } else { exact(step) }));
        let smoother = Smoother::new(&values, [4].into_iter(), 8);
        for ahead in 1..=8 {
            let forecast = smoother.forecast(ahead).value;
            assert!((forecast / exact(59 + ahead) - 1.0).abs() < 0.02, "{ahead}: {forecast}");
        }
    }

    #[test]
    fn one_value_and_a_constant_are_carried_forward() {
        for values in [&[7.0][..], &[7.0; 30]] {
            assert!(
                (Smoother::new(values, [12].into_iter(), 6).forecast(6).value - 7.0).abs() < 1e-9
            );
        }
    }
}
