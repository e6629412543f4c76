//! Pieces of a page. Every function escapes the text that it is given, and no parameter called `html`.

use tabmill_base::text::printable;

pub fn text(text: &str) -> String {
    [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#39;")]
        .into_iter()
        .fold(printable(text), |text, (sign, entity)| text.replace(sign, entity))
}

pub fn paragraph(words: &str) -> String {
    format!("<p>{}</p>", text(words))
}

/// Nothing if there is no `html`.
pub fn section(title: &str, html: &str) -> String {
    if html.is_empty() {
        String::new()
    } else {
        format!("<section><h2>{}</h2>{html}</section>", text(title))
    }
}

pub fn figure(title: &str, subtitle: &str, html: &str) -> String {
    format!(
        "<figure><figcaption>{}<small>{}</small></figcaption>{html}</figure>",
        text(title),
        text(subtitle)
    )
}

pub fn cards(html: &str) -> String {
    if html.is_empty() { String::new() } else { format!("<div class=\"cards\">{html}</div>") }
}

/// The first of the `lines` is its head.
pub fn table(class: &'static str, lines: impl IntoIterator<Item = Vec<String>>) -> String {
    let line = |(number, cells): (usize, Vec<String>)| {
        let tag = if number == 0 { "th" } else { "td" };
        format!(
            "<tr>{}</tr>",
            cells.iter().map(|own| format!("<{tag}>{}</{tag}>", text(own))).collect::<String>()
        )
    };
    format!(
        "<div class=\"scroll {class}\"><table>{}</table></div>",
        lines.into_iter().enumerate().map(line).collect::<String>()
    )
}

pub fn list<'a>(class: &'static str, items: impl IntoIterator<Item = &'a str>) -> String {
    let items: String = items.into_iter().map(|own| format!("<li>{}</li>", text(own))).collect();
    if items.is_empty() { items } else { format!("<ul class=\"{class}\">{items}</ul>") }
}

/// Large figures, each under its name.
pub fn tiles(pairs: impl IntoIterator<Item = (String, String)>) -> String {
    let tile = |(name, value): (String, String)| {
        format!("<div><dt>{}</dt><dd>{}</dd></div>", text(&name), text(&value))
    };
    format!("<dl>{}</dl>", pairs.into_iter().map(tile).collect::<String>())
}

/// Shares, the greatest first.
pub fn bars(shares: &[(&str, f64)]) -> String {
    let bar = |&(name, share): &(&str, f64)| {
        let name = text(name);
        let width = 100.0 * share / shares[0].1;
        format!(
            "<li><span title=\"{name}\">{name}</span><i style=\"width:{width:.1}%\"></i><span>{:.1}%</span></li>",
            100.0 * share
        )
    };
    format!("<ul class=\"bars\">{}</ul>", shares.iter().map(bar).collect::<String>())
}

/// The names of a chart's series, unless there is only one.
pub fn legend(names: &[String]) -> String {
    let item = |(number, name): (usize, &String)| {
        format!("<li><i style=\"background:var(--c{number})\"></i>{}</li>", text(name))
    };
    let items: String = names.iter().enumerate().map(item).collect();
    if names.len() > 1 { format!("<ul class=\"legend\">{items}</ul>") } else { String::new() }
}
