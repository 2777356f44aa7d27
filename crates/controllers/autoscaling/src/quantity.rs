//! Quantities as thousandths, and as text.

use model::{Name, Quantity};

/// Thousandths. A value that is too large for them counts as the largest.
pub(crate) fn parse(text: &str) -> Result<i64, String> {
    match text.parse::<Quantity>().map_err(|error| error.to_string())?.millis() {
        // Adapters send the lowest integer for a NaN, and it must not be taken for an idle workload.
        ..0 => Err("the value is negative".into()),
        millis => Ok(millis),
    }
}

/// The form that the server gives back, so that a status which has not changed compares equal.
pub(crate) fn format(millis: i64, prefers_binary: bool) -> Name {
    let (mut number, base, suffixes): (_, _, &[_]) = match millis {
        0 => return "0".into(),
        _ if prefers_binary && millis % 1_024_000 == 0 => (millis / 1000, 1024, &["", "Ki", "Mi", "Gi", "Ti", "Pi"]),
        _ => (millis, 1000, &["m", "", "k", "M", "G", "T", "P"]),
    };
    let mut suffixes = suffixes.iter();
    while number % base == 0 {
        number /= base;
        suffixes.next();
    }
    format!("{number}{}", suffixes.next().unwrap_or(&"")).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn canonical_text_comes_back_as_it_was() {
        for text in
            ["0", "54m", "1500m", "2", "1500", "1500k", "9M", "1Ki", "1025Ki", "3Gi", "8Pi", "9223372036854775807m"]
        {
            assert_eq!(format(parse(text).unwrap(), true), text);
        }
        assert_eq!(format(parse("1Ki").unwrap(), false), "1024");
    }
}
