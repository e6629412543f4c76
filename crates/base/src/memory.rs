//! Amounts of memory, and allocations that may be refused.

use bytemuck::Zeroable;

use crate::text::quoted;
use crate::{Error, ErrorKind, Result};

const LEAST_BUDGET: f64 = 1e6;

/// The bytes in a size such as `500MB` or `1.5GiB`.
pub fn parse_size(text: &str) -> Result<usize> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (prefix, step) = unit.strip_suffix('i').map_or((unit, 1000.0), |prefix| (prefix, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
    let bytes = number.trim().parse::<f64>().ok().zip(power);
    match bytes.map(|(number, power)| number * f64::powi(step, power as i32)) {
        Some(bytes) if bytes >= LEAST_BUDGET => Ok(bytes as usize),
        _ => Err(Error::parameter(format!(
            "memory is {}. Give a size of at least 1MB, such as 500MB or 2GB",
            quoted(text)
        ))),
    }
}

/// "640 kB", "12 MB", "1.5 GB".
pub fn size(bytes: usize) -> String {
    match bytes as f64 {
        bytes @ ..1e6 => format!("{:.0} kB", bytes / 1e3),
        bytes @ ..1e9 => format!("{:.0} MB", bytes / 1e6),
        bytes => format!("{:.1} GB", bytes / 1e9),
    }
}

/// The error for `bytes` that the system would not give for `purpose`.
pub fn refused(bytes: usize, purpose: &str) -> Error {
    let message = format!(
        "the system refused {} of memory for {purpose}. Use fewer rows or classes at a time, or \
         set a memory budget",
        size(bytes)
    );
    Error::new(ErrorKind::System, message)
}

/// A buffer of zeros. Use it where the length is a product, such as rows times classes: a refusal
/// is then an error, where `vec!` would abort the process.
pub fn zeros<T: Zeroable>(length: usize, purpose: &str) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(length)
        .map_err(|()| refused(length.saturating_mul(size_of::<T>()), purpose))
}

/// For work that takes so many `bytes` in pieces, of which a refused one would abort the process.
/// They are asked for at once and not touched, which costs nothing.
pub fn check_room(bytes: usize, purpose: &str) -> Result<()> {
    let mut room = Vec::<u8>::new();
    room.try_reserve_exact(bytes).map_err(|_| refused(bytes, purpose))?;
    std::hint::black_box(room);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        let sizes = ["1GB", " 1.5 gib", "200M", "3000000"].map(|text| parse_size(text).unwrap());
        assert_eq!(sizes, [1_000_000_000, 3 << 29, 200_000_000, 3_000_000]);
        assert!(["", "2", "-1GB", "GB", "1 parsec", "nan"].iter().all(|t| parse_size(t).is_err()));
    }

    #[test]
    fn an_impossible_buffer_is_an_error() {
        assert_eq!(zeros::<f64>(1 << 58, "scores").unwrap_err().kind(), ErrorKind::System);
        assert_eq!([1 << 20, 1 << 58].map(|own| check_room(own, "scores").is_ok()), [true, false]);
    }
}
