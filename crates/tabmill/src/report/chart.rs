//! Lines, bands and dots between two axes, as SVG.

use tabmill_base::text::number;
use tabmill_table::spelling::iso_time;

use super::html::text;

/// There is a colour for each.
pub const MOST_SERIES: usize = 6;
const SIZE: [f64; 2] = [340.0, 230.0];
const LONGEST_LABEL: usize = 15;

pub struct Axis {
    ends: [f64; 2],
    ticks: Vec<(f64, String)>,
}

fn ends(values: impl IntoIterator<Item = f64>) -> [f64; 2] {
    let widen = |[low, high]: [f64; 2], own: f64| [low.min(own), high.max(own)];
    let [low, high] =
        values.into_iter().filter(|own| own.abs() < 1e300).fold([f64::MAX, f64::MIN], widen);
    let [low, high] = if low > high { [0.0, 1.0] } else { [low, high] };
    let margin = if high > low { 0.03 * (high - low) } else { 0.5 * low.abs().max(1e-3) };
    [low - margin, high + margin]
}

impl Axis {
    /// With ticks at round numbers.
    pub fn of_numbers(values: impl IntoIterator<Item = f64>) -> Self {
        let [low, high] = ends(values);
        let power = 10_f64.powf(((high - low) / 5.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|own| own * power)
            .into_iter()
            .find(|own| (high - low) / own <= 5.5)
            .unwrap_or(10.0 * power);
        let label = |value: f64| match step {
            1e-5..1.0 => format!("{:.*}", (-step.log10() - 1e-9).ceil() as usize, value + 0.0),
            1e4..1e6 if value != 0.0 => format!("{}k", (value / 1e3).round()),
            1e6..1e12 if value != 0.0 => format!("{}M", (value / 1e6).round()),
            _ => number(Some(value + 0.0)),
        };
        let ticks = (0..6)
            .map(|own| ((low / step).ceil() + f64::from(own)) * step)
            .filter(|&own| own <= high);
        Self { ends: [low, high], ticks: ticks.map(|own| (own, label(own))).collect() }
    }

    pub fn of_times(seconds: impl IntoIterator<Item = f64>) -> Self {
        let [low, high] = ends(seconds);
        let length = if high - low > 3.0 * 86_400.0 { 10 } else { 16 };
        let tick = |share: f64| {
            (
                low + share * (high - low),
                iso_time((low + share * (high - low)).round())
                    .unwrap_or_default()
                    .chars()
                    .take(length)
                    .collect(),
            )
        };
        Self { ends: [low, high], ticks: [0.2, 0.8].map(tick).into() }
    }

    /// The first is at 0, and on top.
    pub fn of_labels(labels: impl IntoIterator<Item = String>) -> Self {
        let short = |own: String| match own.chars().count() {
            ..=LONGEST_LABEL => own,
            _ => own.chars().take(LONGEST_LABEL - 1).chain(['…']).collect(),
        };
        let ticks: Vec<_> = (0..).map(f64::from).zip(labels.into_iter().map(short)).collect();
        Self { ends: [ticks.len() as f64 - 0.5, -0.5], ticks }
    }

    fn place(&self, value: f64, [from, to]: [f64; 2]) -> f64 {
        from + (to - from)
            * ((value - self.ends[0]) / (self.ends[1] - self.ends[0])).clamp(0.0, 1.0)
    }
}

pub struct Chart {
    axes: [Axis; 2],
    /// Where each axis starts and ends in the picture.
    frame: [[f64; 2]; 2],
    marks: String,
}

impl Chart {
    pub fn new(across: Axis, up: Axis) -> Self {
        let longest = up.ticks.iter().map(|own| own.1.chars().count()).max().unwrap_or(0);
        let frame = [[12.0 + 7.0 * longest as f64, SIZE[0] - 14.0], [SIZE[1] - 40.0, 6.0]];
        Self { axes: [across, up], frame, marks: String::new() }
    }

    fn place(&self, point: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| self.axes[axis].place(point[axis], self.frame[axis]))
    }

    fn shape(&mut self, start: &str, points: impl IntoIterator<Item = [f64; 2]>) {
        let points =
            points.into_iter().map(|own| self.place(own)).map(|[x, y]| format!("{x:.1},{y:.1} "));
        self.marks += &format!("<{start} points=\"{}\"/>", points.collect::<String>());
    }

    pub fn line(&mut self, series: usize, points: impl IntoIterator<Item = [f64; 2]>) {
        self.shape(&format!("polyline stroke=\"var(--c{series})\""), points);
    }

    pub fn guide(&mut self, ends: [[f64; 2]; 2]) {
        self.shape("polyline class=\"guide\"", ends);
    }

    /// The area within an outline.
    pub fn band(&mut self, points: impl IntoIterator<Item = [f64; 2]>) {
        self.shape("polygon", points);
    }

    pub fn dots(&mut self, series: usize, points: impl IntoIterator<Item = [f64; 2]>) {
        for point in points {
            let [x, y] = self.place(point);
            self.marks += &format!(
                "<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"3.5\" fill=\"var(--c{series})\"/>"
            );
        }
    }

    /// With a `caption` under the first axis.
    pub fn svg(self, caption: &str) -> String {
        let [[left, right], [bottom, top]] = self.frame;
        let [width, height] = SIZE;
        let label = |[x, y]: [f64; 2], anchor: &str, words: &str| {
            format!(
                "<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{}</text>",
                text(words)
            )
        };
        let rule = |[x1, y1, x2, y2]: [f64; 4]| {
            format!("<line x1=\"{x1:.1}\" y1=\"{y1:.1}\" x2=\"{x2:.1}\" y2=\"{y2:.1}\"/>")
        };
        let mut grid = label([left.midpoint(right), height - 5.0], "middle", caption);
        for (value, words) in &self.axes[0].ticks {
            let x = self.axes[0].place(*value, self.frame[0]);
            grid.extend([rule([x, top, x, bottom]), label([x, bottom + 16.0], "middle", words)]);
        }
        for (value, words) in &self.axes[1].ticks {
            let y = self.axes[1].place(*value, self.frame[1]);
            grid.extend([rule([left, y, right, y]), label([left - 6.0, y + 4.0], "end", words)]);
        }
        format!(
            "<svg viewBox=\"0 0 {width} {height}\" role=\"img\" aria-label=\"A chart over {}\">{grid}{}</svg>",
            text(caption),
            self.marks
        )
    }
}
