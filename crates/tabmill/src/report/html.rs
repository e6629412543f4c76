//! HTML building blocks. Every function escapes its arguments, except a parameter named `html`.

use tabmill_base::text::printable;

pub fn escape(text: &str) -> String {
    [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#39;")]
        .into_iter()
        .fold(printable(text), |text, (sign, entity)| text.replace(sign, entity))
}

pub fn paragraph(content: &str) -> String {
    format!("<p>{}</p>", escape(content))
}

/// A titled section, or an empty string if `html` is empty.
pub fn section(title: &str, html: &str) -> String {
    if html.is_empty() {
        String::new()
    } else {
        format!("<section><h2>{}</h2>{html}</section>", escape(title))
    }
}

pub fn subsection(title: &str, html: &str) -> String {
    format!("<h3>{}</h3>{html}", escape(title))
}

pub fn figure(title: &str, subtitle: &str, html: &str) -> String {
    format!(
        "<figure><figcaption>{}<small>{}</small></figcaption>{html}</figure>",
        escape(title),
        escape(subtitle)
    )
}

pub fn cards(html: &str) -> String {
    if html.is_empty() { String::new() } else { format!("<div class=\"cards\">{html}</div>") }
}

/// A table whose first row is the header, or an empty string if there are no rows.
pub fn table(class: &'static str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let row = |(index, cells): (usize, Vec<String>)| {
        let tag = if index == 0 { "th" } else { "td" };
        format!(
            "<tr>{}</tr>",
            cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escape(cell))).collect::<String>()
        )
    };
    let rows: String = rows.into_iter().enumerate().map(row).collect();
    if rows.is_empty() {
        return rows;
    }
    format!("<div class=\"scroll {class}\"><table>{rows}</table></div>")
}

pub fn list<'a>(class: &'static str, items: impl IntoIterator<Item = &'a str>) -> String {
    let items: String =
        items.into_iter().map(|item| format!("<li>{}</li>", escape(item))).collect();
    if items.is_empty() { items } else { format!("<ul class=\"{class}\">{items}</ul>") }
}

/// Headline numbers, each shown large under its name.
pub fn tiles(pairs: impl IntoIterator<Item = (String, String)>) -> String {
    let tile = |(name, value): (String, String)| {
        format!("<div><dt>{}</dt><dd>{}</dd></div>", escape(&name), escape(&value))
    };
    format!("<dl>{}</dl>", pairs.into_iter().map(tile).collect::<String>())
}

/// A bar chart of named fractions, which must be in descending order.
pub fn bars(fractions: &[(&str, f64)]) -> String {
    let bar = |&(name, fraction): &(&str, f64)| {
        let name = escape(name);
        let width = 100.0 * fraction / fractions[0].1;
        format!(
            "<li><span title=\"{name}\">{name}</span><i style=\"width:{width:.1}%\"></i><span>{:.1}%</span></li>",
            100.0 * fraction
        )
    };
    format!("<ul class=\"bars\">{}</ul>", fractions.iter().map(bar).collect::<String>())
}

/// The legend of a chart, or an empty string if the chart has only one series.
pub fn legend(names: &[String]) -> String {
    let item = |(series, name): (usize, &String)| {
        format!("<li><i style=\"background:var(--c{series})\"></i>{}</li>", escape(name))
    };
    let items: String = names.iter().enumerate().map(item).collect();
    if names.len() > 1 { format!("<ul class=\"legend\">{items}</ul>") } else { String::new() }
}
