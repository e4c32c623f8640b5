//! The guard on overwrites, expiry, flushes and long reads.

use super::Section;
use crate::operations::Operation;
use crate::operations::doors::{FREEING, LISTING, READING};

const PAIRS: usize = FREEING.len() + LISTING.len() + READING.len();

static OPERATIONS: [&Operation; 2 * PAIRS] = {
    let families: [&[Operation]; 3] = [
        FREEING.as_flattened(),
        LISTING.as_flattened(),
        READING.as_flattened(),
    ];
    let (mut all, mut next, mut family) = ([&FREEING[0][0]; 2 * PAIRS], 0, 0);
    while family < families.len() {
        let mut index = 0;
        while index < families[family].len() {
            all[next] = &families[family][index];
            (next, index) = (next + 1, index + 1);
        }
        family += 1;
    }
    all
};

pub const SECTION: Section = Section {
    name: "doors",
    about: "overwrites, expiry, flushes and long reads, with and without the guard",
    operations: &OPERATIONS,
    judge: |_, report| {
        for [native, guarded] in &FREEING {
            report.stalls_less(guarded, native, 50.0);
        }
        for [native, guarded] in LISTING.iter().chain(&READING) {
            report.stalls_less(guarded, native, 20.0);
        }
    },
};
