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

/// Each `*`, `?`, class and literal of a pattern, as it is written.
fn elements(mut pattern: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (element, rest) = pattern.split_at(pattern.len() - match_one(pattern, 0).1.len());
        pattern = rest;
        (!element.is_empty()).then_some(element)
    })
}

fn literal(element: &[u8]) -> Option<u8> {
    match *element {
        [b'*' | b'?'] | [b'[', ..] => None,
        [b'\\', byte] | [byte] => Some(byte),
        _ => None,
    }
}

/// False if it ends within a class or an escape, so that nothing can be appended to it.
pub fn is_complete(pattern: &[u8]) -> bool {
    elements(&[pattern, b"]x"].concat()).count() == elements(pattern).count() + 2
}

/// The bytes that every match has, in this order.
pub fn literals(pattern: &[u8]) -> Vec<u8> {
    elements(pattern).filter_map(literal).collect()
}

pub fn has_wildcard(pattern: &[u8]) -> bool {
    elements(pattern).any(|element| literal(element).is_none())
}

/// The pattern that matches `text` alone.
pub fn escaped(text: &[u8]) -> Vec<u8> {
    let escape = |byte| {
        b"*?[\\"
            .contains(&byte)
            .then_some(b'\\')
            .into_iter()
            .chain([byte])
    };
    text.iter().copied().flat_map(escape).collect()
}

/// A text that matches, with `filler` for each `*`. `None` if nothing does.
pub fn example(pattern: &[u8], filler: &[u8]) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    for element in elements(pattern) {
        match element {
            b"*" => text.extend(filler),
            _ => text.push(
                (0..=u8::MAX)
                    .rev()
                    .find(|&byte| match_one(element, byte).0)?,
            ),
        }
    }
    Some(text)
}

/// True only if `wide` matches everything that `narrow` does. It can miss that in a contrived pair.
pub fn includes(wide: &[u8], narrow: &[u8]) -> bool {
    let narrow: Vec<_> = elements(narrow).collect();
    let covers = |wide: &[u8], narrow: &[u8]| match literal(narrow) {
        Some(byte) => match_one(wide, byte).0,
        None => narrow != b"*" && (wide == b"?" || wide == narrow),
    };
    // Whether the elements of `wide` so far can stand for this many of `narrow`.
    let mut reached = vec![false; narrow.len() + 1];
    reached[0] = true;
    for element in elements(wide) {
        if element == b"*" {
            (1..reached.len()).for_each(|count| reached[count] |= reached[count - 1]);
        } else {
            for count in (1..reached.len()).rev() {
                reached[count] = reached[count - 1] && covers(element, narrow[count - 1]);
            }
            reached[0] = false;
        }
    }
    reached[narrow.len()]
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_usual_patterns_are_seen_to_include_each_other() {
        for (wide, narrow, expected) in [
            ("*", "a*[bc]?", true),
            ("t:*", "t:*:orders", true),
            ("{t:*", "{t:*}:dlq", true),
            ("t:?", "t:[ab]", true),
            ("t:?*", "t:*", false),
            ("t:a*", "t:*", false),
            (r"t:\*", "t:*", false),
        ] {
            assert_eq!(
                includes(wide.as_bytes(), narrow.as_bytes()),
                expected,
                "{wide} and {narrow}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_including_pattern_matches_whatever_the_other_does(
            wide in r"[ab*?\[\]\\^]{0,4}", narrow in r"[ab*?\[\]\\^]{0,4}", text in "[ab*]{0,3}",
        ) {
            let (wide, narrow) = (wide.as_bytes(), narrow.as_bytes());
            for text in example(narrow, text.as_bytes()).into_iter().chain([text.into_bytes()]) {
                prop_assert!(!includes(wide, narrow) || !matches(narrow, &text) || matches(wide, &text));
            }
        }
    }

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
