//! Any fields as a stored job or policy. What is accepted must survive being stored again.

#![no_main]

use libfuzzer_sys::fuzz_target;
use safestream::jobs::{StoredJob, load_task, state_key};
use safestream::rules::{Policy, Stored, Template, TemplateSet};
use safestream::runtime::JOB_KINDS;
use safestream::stored::Fields;

const NAMES: &str = "key group consumer handover id started-ms started-by user total paused examined affected skipped \
    orphans-dropped ifidle force lazyfree saved-id saved-entries-read remaining idle min-deliveries range orphans dlq \
    max-deliveries reason count rate ids to fanout keep reap trim alert form version \
    like only retry backoff-first backoff-max backlog-until max-pending throttle-count throttle-ms delivery-paused appends-nothing \
    breaker-failures breaker-cooldown disconnect max-backlog recreate order-by hold max-length max-age mark name key-pattern group-pattern";
const REQUIRED_NUMBERS: &str = "key group consumer id started-ms started-by paused examined affected force lazyfree \
    saved-id idle orphans dlq max-deliveries fanout keep trim version";

fuzz_target!(|input: &[u8]| {
    let [form, text @ ..] = input else { return };
    // Each line's first byte picks a field, and the rest is its value. Valid values follow, for
    // the fields that the input leaves out.
    let names: Vec<_> = NAMES.split_whitespace().collect();
    let mut fields = Fields::default();
    for (pick, value) in text
        .split(|&byte| byte == b'\n')
        .filter_map(<[u8]>::split_first)
    {
        fields.put(names[usize::from(*pick) % names.len()], value);
    }
    fields.put(
        "form",
        JOB_KINDS[usize::from(*form) % JOB_KINDS.len()]
            .form
            .as_bytes(),
    );
    if *form < 0x80 {
        REQUIRED_NUMBERS
            .split_whitespace()
            .for_each(|name| fields.put_number(name, 1));
        fields.put_range("remaining", None);
        fields.put_range("range", None);
    }

    if let Ok(task) = load_task(JOB_KINDS, &fields) {
        let key = state_key(&*task);
        let _ = (StoredJob::read(&key, &fields, JOB_KINDS), task.needs());
        let mut again = Fields::default();
        task.options(&mut again);
        task.progress(&mut again);
        let merged: Vec<_> = again.flat().chain(fields.flat()).collect();
        assert_eq!(
            load_task(JOB_KINDS, &Fields::from_pairs(&merged)).map(|task| state_key(&*task)),
            Ok(key)
        );
    }
    let key = Policy::state_key_for(
        fields.optional("key").unwrap_or_default(),
        fields.optional("group").unwrap_or_default(),
    );
    if let Ok(stored) = Stored::from_fields(&key, &fields) {
        assert_eq!(
            Stored::from_fields(&key, &stored.to_fields().with_version()),
            Ok(stored)
        );
    }
    if let Ok(template) = Template::from_fields(&fields) {
        let _ = template.needs();
        let template_set = TemplateSet::default().with(template);
        assert_eq!(
            TemplateSet::from_fields(&template_set.to_fields().with_version()),
            Ok(template_set)
        );
    }
});
