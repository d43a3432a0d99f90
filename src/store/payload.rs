//! A payload lies in DATA1..DATA5, and the rest of it in RG_OVERFLOW.

use super::TEXT_BYTES;

pub(super) const INLINE_PIECES: usize = 5;

/// Whether this much in DATA1..DATA5 may be only the start. A piece ends at most three bytes early.
pub(super) fn may_overflow(inline_bytes: usize) -> bool {
    inline_bytes >= INLINE_PIECES * (TEXT_BYTES - 3)
}

/// `text` in pieces that fit a column, cut between characters.
pub(super) fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let piece;
        (piece, text) = text.split_at(text.floor_char_boundary(TEXT_BYTES));
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn pieces_fit_and_join_to_the_whole(seed in "[aÅ주😀]{1,7}", times in 0..4000_usize) {
            let text = seed.repeat(times);
            prop_assert!(pieces(&text).all(|piece| piece.len() <= TEXT_BYTES));
            prop_assert_eq!(pieces(&text).collect::<String>(), text);
        }
    }
}
