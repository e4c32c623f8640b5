//! Any bytes as a reply from the server.

#![no_main]

use libfuzzer_sys::fuzz_target;
use safestream::base::resp::{Node, Reader};
use safestream::stream::{Id, read_entries, read_rows, summarize_read};

fuzz_target!(|reply: &[u8]| {
    let tree = Reader::new(reply).any();
    let _ = Reader::new(reply).strings();
    let _ = (
        read_entries(Reader::new(reply)),
        summarize_read(Reader::new(reply)),
    );
    let (Ok(rows), Ok(tree)) = (read_rows(Reader::new(reply)), tree) else {
        return;
    };
    // The fast reader and the general one must agree.
    assert_eq!(rows.len(), tree.items().len());
    for (row, node) in rows.iter().zip(tree.items()) {
        assert_eq!(node.items()[0].id(), Ok(row.id));
        // From 2^63, the server prints a count as negative.
        assert!(
            matches!(node.items()[3], Node::Integer(count) if count.cast_unsigned() == row.deliveries)
        );
        assert_eq!(Id::parse(&row.id.text()), Some(row.id));
    }
});
