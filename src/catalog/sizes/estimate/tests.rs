use super::*;

const GROUP: Scope = Scope::Group(b"g");

fn measured(length: u64, groups: &[(&str, u64, u64)]) -> Estimate {
    let record = |&(name, weight, unread): &(&str, u64, u64)| GroupRecord {
        name: NameHash::of(name.as_bytes()),
        weight,
        unread,
        most_unread: if unread == 0 { 0 } else { length },
        ..GroupRecord::default()
    };
    let mut estimate = Estimate::default();
    estimate.measured.merge(Size {
        length,
        group_count: groups.len() as u64,
        weight: groups.iter().map(|group| group.1).sum(),
        groups: groups.iter().map(record).collect(),
        ..Size::default()
    });
    estimate
}

fn read(count: u64) -> Change<'static> {
    Change::Read {
        group: b"g",
        consumer: b"w",
        count,
    }
}

fn weight(likely: u64, at_most: u64) -> Weight {
    Weight { likely, at_most }
}

#[test]
fn entries_become_likely_when_read_and_stop_being_so_when_acknowledged() {
    let mut estimate = measured(0, &[("g", 0, 0)]);
    (0..100).for_each(|_| estimate.apply(Change::Added { bytes: 0 }));
    assert_eq!(estimate.weight(Scope::Key), weight(0, 100));
    estimate.apply(read(u64::MAX));
    assert_eq!(estimate.weight(Scope::Key), weight(100, 101));
    let of = |consumer| {
        estimate
            .weight(Scope::Consumer {
                group: b"g",
                consumer,
            })
            .likely
    };
    assert_eq!([of(b"w"), of(b"other")], [101, 1]);
    estimate.apply(Change::Acknowledged {
        group: b"g",
        entries: 90,
    });
    assert_eq!(estimate.weight(GROUP), weight(10, 101));
}

#[test]
fn polling_gets_nothing_from_another_groups_backlog() {
    let mut estimate = measured(5000, &[("g", 1, 0), ("abandoned", 0, 5000)]);
    estimate.apply(read(10));
    assert_eq!(estimate.weight(GROUP), weight(1, 2));
    estimate.apply(read(u64::MAX));
    assert_eq!(estimate.weight(GROUP), weight(1, 3));
}

#[test]
fn a_measurement_during_a_transaction_keeps_the_upper_bound() {
    let mut estimate = measured(500, &[("g", 0, 500)]);
    estimate.apply(read(u64::MAX));
    let unchanged = estimate.measured.clone();
    estimate.remeasure(unchanged.clone(), false);
    assert_eq!(estimate.weight(GROUP), weight(0, 501));
    estimate.remeasure(unchanged, true);
    assert_eq!(estimate.weight(GROUP), weight(0, 0));
}

#[test]
fn a_size_follows_a_chain_of_renames() {
    let mut first = measured(500, &[("g", 0, 500)]);
    first.apply(read(300));
    let (mut second, mut third) = (Estimate::default(), Estimate::default());
    second.expect_arrival(first.arrival());
    third.expect_arrival(second.arrival());
    assert_eq!(third.weight(Scope::Key), weight(300, 301));
    assert_eq!(third.weight(Scope::Group(b"other")).likely, 0);
}

#[test]
fn a_claim_is_charged_for_no_more_payloads_than_the_stream_has() {
    let mut estimate = measured(8, &[("g", 160, 0)]);
    estimate.measured.entry_bytes = 48 * BYTES_PER_UNIT;
    let claim = Scope::Pending {
        group: b"g",
        consumer: None,
        ids: crate::stream::Span::ALL,
        count: 1000,
        handling: crate::stream::cost::Handling::Claim,
    };
    assert_eq!(estimate.weight(claim), weight(208, 208));
}
