//! A minimal SVG chart: lines, bands and dots between two axes.

use tabmill_base::text::number;
use tabmill_table::parse::iso_time;

use super::html::escape;

/// The style sheet has one colour for each series.
pub const MAX_SERIES: usize = 6;
const WIDTH: f64 = 340.0;
const HEIGHT: f64 = 230.0;
const MAX_LABEL_LENGTH: usize = 15;

pub struct Axis {
    /// The data values at the start and at the end of the axis.
    ends: [f64; 2],
    /// The position and label of each tick.
    ticks: Vec<(f64, String)>,
}

/// The range of the finite `values`, with a small margin at both ends.
fn padded_range(values: impl IntoIterator<Item = f64>) -> [f64; 2] {
    let widen = |[low, high]: [f64; 2], value: f64| [low.min(value), high.max(value)];
    let [low, high] =
        values.into_iter().filter(|value| value.abs() < 1e300).fold([f64::MAX, f64::MIN], widen);
    let [low, high] = if low > high { [0.0, 1.0] } else { [low, high] };
    let margin = if high > low { 0.03 * (high - low) } else { 0.5 * low.abs().max(1e-3) };
    [low - margin, high + margin]
}

impl Axis {
    /// A numeric axis with ticks at round numbers.
    pub fn numeric(values: impl IntoIterator<Item = f64>) -> Self {
        let [low, high] = padded_range(values);
        let power = 10_f64.powf(((high - low) / 5.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|factor| factor * power)
            .into_iter()
            .find(|step| (high - low) / step <= 5.5)
            .unwrap_or(10.0 * power);
        let label = |value: f64| match step {
            1e-5..1.0 => format!("{:.*}", (-step.log10() - 1e-9).ceil() as usize, value + 0.0),
            1e4..1e6 if value != 0.0 => format!("{}k", (value / 1e3).round()),
            1e6..1e12 if value != 0.0 => format!("{}M", (value / 1e6).round()),
            _ => number(Some(value + 0.0)),
        };
        let ticks = (0..6)
            .map(|tick| ((low / step).ceil() + f64::from(tick)) * step)
            .filter(|&tick| tick <= high);
        Self { ends: [low, high], ticks: ticks.map(|tick| (tick, label(tick))).collect() }
    }

    /// A time axis with two ticks. They show only the date if the axis spans over three days.
    pub fn temporal(seconds: impl IntoIterator<Item = f64>) -> Self {
        let [low, high] = padded_range(seconds);
        let length = if high - low > 3.0 * 86_400.0 { 10 } else { 16 };
        let tick = |fraction: f64| {
            let position = low + fraction * (high - low);
            let time = iso_time(position.round()).unwrap_or_default();
            (position, time.chars().take(length).collect())
        };
        Self { ends: [low, high], ticks: [0.2, 0.8].map(tick).into() }
    }

    /// A categorical axis. The first label is at position 0, at the top.
    pub fn categorical(labels: impl IntoIterator<Item = String>) -> Self {
        let shorten = |label: String| match label.chars().count() {
            ..=MAX_LABEL_LENGTH => label,
            _ => label.chars().take(MAX_LABEL_LENGTH - 1).chain(['…']).collect(),
        };
        let ticks: Vec<_> = (0..).map(f64::from).zip(labels.into_iter().map(shorten)).collect();
        Self { ends: [ticks.len() as f64 - 0.5, -0.5], ticks }
    }

    /// Maps a data value to a pixel coordinate between `from` and `to`.
    fn to_pixels(&self, value: f64, pixel_range: [f64; 2]) -> f64 {
        let [from, to] = pixel_range;
        from + (to - from)
            * ((value - self.ends[0]) / (self.ends[1] - self.ends[0])).clamp(0.0, 1.0)
    }
}

pub struct Chart {
    axes: [Axis; 2],
    /// The pixel coordinates at which each axis starts and ends.
    pixel_ranges: [[f64; 2]; 2],
    marks: String,
}

impl Chart {
    pub fn new(x_axis: Axis, y_axis: Axis) -> Self {
        let longest =
            y_axis.ticks.iter().map(|(_, label)| label.chars().count()).max().unwrap_or(0);
        let frame = [[12.0 + 7.0 * longest as f64, WIDTH - 14.0], [HEIGHT - 40.0, 6.0]];
        Self { axes: [x_axis, y_axis], pixel_ranges: frame, marks: String::new() }
    }

    fn to_pixels(&self, point: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| self.axes[axis].to_pixels(point[axis], self.pixel_ranges[axis]))
    }

    fn shape(&mut self, start: &str, points: impl IntoIterator<Item = [f64; 2]>) {
        let points = points
            .into_iter()
            .map(|point| self.to_pixels(point))
            .map(|[x, y]| format!("{x:.1},{y:.1} "));
        self.marks += &format!("<{start} points=\"{}\"/>", points.collect::<String>());
    }

    pub fn line(&mut self, series: usize, points: impl IntoIterator<Item = [f64; 2]>) {
        self.shape(&format!("polyline stroke=\"var(--c{series})\""), points);
    }

    /// Draws a reference line between two points.
    pub fn guide(&mut self, ends: [[f64; 2]; 2]) {
        self.shape("polyline class=\"guide\"", ends);
    }

    /// Fills the area within an outline.
    pub fn band(&mut self, points: impl IntoIterator<Item = [f64; 2]>) {
        self.shape("polygon", points);
    }

    pub fn dots(&mut self, series: usize, points: impl IntoIterator<Item = [f64; 2]>) {
        for point in points {
            let [x, y] = self.to_pixels(point);
            self.marks += &format!(
                "<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"3.5\" fill=\"var(--c{series})\"/>"
            );
        }
    }

    /// Renders the chart, with `caption` under the x axis.
    pub fn svg(self, caption: &str) -> String {
        let [[left, right], [bottom, top]] = self.pixel_ranges;
        let label = |[x, y]: [f64; 2], anchor: &str, content: &str| {
            format!(
                "<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{}</text>",
                escape(content)
            )
        };
        let grid_line = |[x1, y1, x2, y2]: [f64; 4]| {
            format!("<line x1=\"{x1:.1}\" y1=\"{y1:.1}\" x2=\"{x2:.1}\" y2=\"{y2:.1}\"/>")
        };
        let mut grid = label([left.midpoint(right), HEIGHT - 5.0], "middle", caption);
        for (value, tick_label) in &self.axes[0].ticks {
            let x = self.axes[0].to_pixels(*value, self.pixel_ranges[0]);
            grid.extend([
                grid_line([x, top, x, bottom]),
                label([x, bottom + 16.0], "middle", tick_label),
            ]);
        }
        for (value, tick_label) in &self.axes[1].ticks {
            let y = self.axes[1].to_pixels(*value, self.pixel_ranges[1]);
            grid.extend([
                grid_line([left, y, right, y]),
                label([left - 6.0, y + 4.0], "end", tick_label),
            ]);
        }
        format!(
            "<svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=\"img\" aria-label=\"A chart over {}\">{grid}{}</svg>",
            escape(caption),
            self.marks
        )
    }
}
