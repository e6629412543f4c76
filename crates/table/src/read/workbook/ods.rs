//! The merged regions of an OpenDocument sheet, which calamine does not give.

use std::io::BufRead;

use calamine::Dimensions;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, Result, XmlVersion};

/// Finds the merged regions of `sheet` in `content`, which is the archive's `content.xml`.
pub(super) fn merged_regions(content: impl BufRead, sheet: &str) -> Result<Vec<Dimensions>> {
    let mut reader = Reader::from_reader(content);
    let mut buffer = Vec::new();
    let mut regions = Vec::new();
    let mut is_in_sheet = false;
    let mut rows = 0..0_u32;
    let mut column = 0_u32;
    loop {
        buffer.clear();
        let element = match reader.read_event_into(&mut buffer)? {
            Event::Start(element) | Event::Empty(element) => element,
            Event::Eof => return Ok(regions),
            _ => continue,
        };
        match element.name().as_ref() {
            "table:table" => {
                let name = element.try_get_attribute("table:name")?;
                let name = name.map(|name| name.normalized_value(XmlVersion::Implicit1_0));
                is_in_sheet = name.transpose()?.is_some_and(|name| name == sheet);
            }
            "table:table-row" if is_in_sheet => {
                let repeats = count(&element, "table:number-rows-repeated")?;
                rows = rows.end..rows.end.saturating_add(repeats);
                column = 0;
            }
            "table:table-cell" | "table:covered-table-cell" if is_in_sheet => {
                let start = (rows.start, column);
                let end = (
                    start.0.saturating_add(count(&element, "table:number-rows-spanned")? - 1),
                    start.1.saturating_add(count(&element, "table:number-columns-spanned")? - 1),
                );
                if end != start {
                    regions.push(Dimensions { start, end });
                }
                column = column.saturating_add(count(&element, "table:number-columns-repeated")?);
            }
            _ => {}
        }
    }
}

/// Reads a count attribute, which is at least 1 and defaults to 1.
fn count(element: &BytesStart<'_>, name: &str) -> Result<u32> {
    let attribute = element.try_get_attribute(name)?;
    Ok(attribute.and_then(|attribute| attribute.value.parse().ok()).unwrap_or(1).max(1))
}
