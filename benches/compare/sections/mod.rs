//! The targets, in sections that can be run apart.

mod accuracy;
mod delivery;
mod dimensions;
mod doors;
mod drill;
mod events;
mod incident;
mod instructions;
mod later;
mod order;
mod outages;
mod policy;
mod profile;
mod program;
mod rebuild;
mod rows;
mod templates;
mod throughput;
mod top;

use crate::data::Fixtures;
use crate::operations::Operation;
use crate::report::Report;

pub struct Section {
    pub name: &'static str,
    pub about: &'static str,
    /// The rows that `judge` reads or that belong beside them.
    pub operations: &'static [&'static Operation],
    pub judge: fn(&Fixtures, &mut Report),
}

type Sections = Vec<&'static Section>;

const DEFAULT: [&Section; 19] = [
    &rows::DELETE,
    &rebuild::SECTION,
    &rows::GUARD,
    &doors::SECTION,
    &rows::INSPECT,
    &rows::RECOVER,
    &rows::SLICES,
    &accuracy::SECTION,
    &throughput::SECTION,
    &instructions::SECTION,
    &policy::SECTION,
    &delivery::SECTION,
    &outages::SECTION,
    &order::SECTION,
    &later::SECTION,
    &templates::SECTION,
    &events::SECTION,
    &top::SECTION,
    &program::SECTION,
];
const ON_REQUEST: [&Section; 5] = [
    &dimensions::SECTION,
    &rows::SCALE,
    &profile::SECTION,
    &drill::SECTION,
    &incident::SECTION,
];

/// The sections named, and those of the others that a default run should mention. Or else how to name them.
pub fn choose(names: &str) -> Result<(Sections, Sections), String> {
    let names: Vec<&str> = names
        .split([' ', ','])
        .filter(|name| !name.is_empty())
        .collect();
    let all = || DEFAULT.into_iter().chain(ON_REQUEST);
    let is_known = |name: &str| name == "default" || all().any(|section| section.name == name);
    if let Some(unknown) = names.iter().find(|name| !is_known(name)) {
        let list: String = all()
            .map(|section| format!("\n  {:13}{}", section.name, section.about))
            .collect();
        let usual = DEFAULT.len();
        return Err(format!(
            "No section is called {unknown}. SECTIONS takes `default` (the first {usual}) and:{list}"
        ));
    }
    let with_default = names.is_empty() || names.contains(&"default");
    let is_default = |name| DEFAULT.iter().any(|section| section.name == name);
    let (chosen, mut left_out): (Sections, Sections) = all().partition(|section| {
        names.contains(&section.name) || with_default && is_default(section.name)
    });
    left_out.retain(|_| with_default);
    Ok((chosen, left_out))
}
