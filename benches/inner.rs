//! The loops that run once for every pending entry, with no server: `cargo bench --bench inner`.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use safestream::base::resp::Reader;
use safestream::base::value::Strings;
use safestream::stream::{Id, read_rows, slot};

const PAGE: u64 = 256;

fn page_ids() -> Vec<Id> {
    (0..PAGE)
        .map(|index| Id::new(1_750_000_000_000 + index * 93, index % 3))
        .collect()
}

/// A page as `XPENDING` answers it.
fn pending_reply(ids: &[Id]) -> Vec<u8> {
    let rows = ids.iter().map(|id| {
        let (length, idle) = (id.text().len(), id.age_ms(1_757_000_000_000));
        format!("*4\r\n${length}\r\n{id}\r\n$8\r\nworker-0\r\n:{idle}\r\n:1\r\n")
    });
    format!("*{}\r\n{}", ids.len(), rows.collect::<String>()).into_bytes()
}

fn page(criterion: &mut Criterion) {
    let ids = page_ids();
    let reply = pending_reply(&ids);
    let texts: Vec<_> = ids.iter().map(|id| id.text()).collect();
    let mut group = criterion.benchmark_group("page");
    group.throughput(Throughput::Elements(PAGE));

    group.bench_function("read rows in place", |bencher| {
        bencher.iter(|| read_rows(Reader::new(black_box(&reply))).expect("a well-formed reply"));
    });
    // The peer: the general reader, which builds a tree and leaves the IDs unparsed.
    group.bench_function("read as a tree", |bencher| {
        bencher.iter(|| {
            Reader::new(black_box(&reply))
                .any()
                .expect("a well-formed reply")
        });
    });
    group.bench_function("parse IDs", |bencher| {
        bencher.iter(|| {
            texts
                .iter()
                .filter_map(|text| Id::parse(black_box(text)))
                .max()
        });
    });
    group.bench_function("format IDs", |bencher| {
        bencher.iter(|| {
            ids.iter()
                .map(|id| black_box(id.text()).len())
                .sum::<usize>()
        });
    });
    group.bench_function("copy payloads of 100 bytes", |bencher| {
        bencher.iter(|| {
            for _ in 0..PAGE {
                let mut fields = Strings::default();
                fields.push(black_box(b"body"));
                fields.push(black_box(&[b'x'; 100]));
                black_box(fields);
            }
        });
    });
    group.finish();
}

fn key(criterion: &mut Criterion) {
    criterion.bench_function("key/hash slot", |bencher| {
        bencher.iter(|| slot::of(black_box(b"{orders:eu-west}:dlq")));
    });
}

criterion_group!(benches, page, key);
criterion_main!(benches);
