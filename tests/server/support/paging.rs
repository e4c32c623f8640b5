//! Commands that answer a page at a time.

use testkit::Reply;

/// Follows a cursor from its start to its end. `page` answers a reply with the cursor first,
/// bare or as a record's first field.
pub fn pages(mut page: impl FnMut(&str) -> Reply) -> Vec<Reply> {
    let mut pages = Vec::new();
    let mut cursor = "0-0".to_owned();
    while pages.is_empty() || cursor != "0-0" {
        let reply = page(&cursor);
        let next = if reply[0] == "cursor" { 1 } else { 0 };
        cursor = reply[next].text();
        pages.push(reply);
        assert!(pages.len() < 50_000, "the cursor does not end");
    }
    pages
}
