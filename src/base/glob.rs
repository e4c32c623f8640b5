//! `MATCH` and `LIKE` patterns as `SCAN` reads them. The glob crates differ on bytes, `/` and `[^…]`.

pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    matches_counting(pattern, text, &mut 0)
}

/// Adds the bytes of pattern that it read to `steps`: at worst the product of the two lengths.
pub fn matches_counting(mut pattern: &[u8], mut text: &[u8], steps: &mut u64) -> bool {
    // What follows the last `*`, and the text that it was last tried on.
    let mut retry: Option<(&[u8], &[u8])> = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            (pattern, retry) = (rest, Some((rest, text)));
            continue;
        }
        let [byte, text_rest @ ..] = text else {
            return pattern.is_empty();
        };
        let (is_match, rest) = match_one(pattern, *byte);
        *steps += (pattern.len() - rest.len()) as u64;
        match (is_match, retry) {
            (true, _) => (pattern, text) = (rest, text_rest),
            (false, Some((after_star, [_, later @ ..]))) => {
                (pattern, text, retry) = (after_star, later, Some((after_star, later)))
            }
            (false, _) => return false,
        }
    }
}

/// Whether the pattern's first element matches `byte`, and the rest of the pattern.
fn match_one(pattern: &[u8], byte: u8) -> (bool, &[u8]) {
    match pattern {
        [] => (false, pattern),
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (is_member, rest) = match_class(class, byte);
            (!is_member, rest)
        }
        [b'[', class @ ..] => match_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    }
}

fn match_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_member = false;
    loop {
        let (from, to, rest) = match class {
            [] => return (is_member, class),
            [b']', rest @ ..] => return (is_member, rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        is_member |= (from.min(to)..=from.max(to)).contains(&&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_the_servers_do() {
        for (pattern, text, expected) in [
            ("*", "", true),
            ("orders:*", "orders:a/b", true),
            ("*:dlq", "a:dlq:dlq", true),
            ("a*b*c", "abcb", false),
            ("h?llo", "hllo", false),
            ("h[^e]llo", "hallo", true),
            ("h[^e]llo", "hello", false),
            ("[c-a]", "b", true),
            (r"a\*", "a*", true),
            (r"a\*", "ab", false),
            (r"[\]]", "]", true),
        ] {
            assert_eq!(
                matches(pattern.as_bytes(), text.as_bytes()),
                expected,
                "{pattern} on {text}"
            );
        }
    }
}
