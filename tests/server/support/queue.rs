//! The stream that most tests of jobs work on. Entry `n` has the ID `n-0`.

use testkit::fixture::{Entry, Group, Pending, Stream};
use testkit::{Client, Id, Reply, Server, ServerBuilder, now_ms};

/// Many slices of work, yet below the guard's threshold.
pub const SIZE: i64 = 10_000;
/// The entries after the pending ones, which no group has read.
pub const UNREAD: i64 = 10;
pub const HOUR_MS: u64 = 3_600_000;

pub fn id(n: i64) -> Id {
    Id::new(n as u64, 0)
}

pub fn entries(count: i64) -> Stream {
    Stream::new().entries(count as u64, |index| {
        Entry::new(Id::new(index + 1, 0), [("n", (index + 1).to_string())])
    })
}

/// A group with entries 1 to `count` pending: alice has the odd ones and bob the even ones.
/// Entry `n` was delivered `1 + n % 5` times, last `1 + n % 3` hours ago.
pub fn backlog(name: &str, count: i64) -> Group {
    let now = now_ms();
    Group::new(name)
        .consumer("alice", now - HOUR_MS)
        .consumer("bob", now - HOUR_MS)
        .pending(count as u64, move |index| Pending {
            id: Id::new(index + 1, 0),
            owner: index as usize % 2,
            delivered_ms: now - (1 + (index + 1) % 3) * HOUR_MS,
            deliveries: 1 + (index + 1) % 5,
        })
}

/// Group `g` with `count` pending, and group `other` with four.
pub fn queue(count: i64) -> Stream {
    entries(count + UNREAD)
        .group(backlog("g", count))
        .group(backlog("other", 4))
}

/// A stream whose only group, `g`, has every entry pending as in [`backlog`].
pub fn failing(count: i64) -> Stream {
    entries(count).group(backlog("g", count))
}

/// Group `g` has read and acknowledged `count` entries.
pub fn consumed(count: i64) -> Stream {
    entries(count + UNREAD).group(Group::new("g").last_delivered(id(count)))
}

/// A default server with `stream` under the key `s`.
pub fn serving(stream: &Stream) -> (Server, Client) {
    serving_from(Server::builder(), stream)
}

/// [`serving`] with another setup.
pub fn serving_from(setup: ServerBuilder, stream: &Stream) -> (Server, Client) {
    let server = setup.start();
    let mut client = server.client();
    stream.restore(&mut client, "s");
    (server, client)
}

/// The entry numbers in a list of IDs, or of rows that start with one.
pub fn numbers(list: &Reply) -> Vec<i64> {
    let number = |item: &Reply| match item {
        Reply::Array(row) => row[0].id().ms as i64,
        id => id.id().ms as i64,
    };
    list.items().iter().map(number).collect()
}

pub fn numbers_up_to(last: i64, holds: impl Fn(i64) -> bool) -> Vec<i64> {
    (1..=last).filter(|&n| holds(n)).collect()
}

/// The numbers of the entries pending in group `g` of `s`.
pub fn pending_numbers(client: &mut Client) -> Vec<i64> {
    numbers(&client.run("XPENDING s g - + 1000000"))
}
