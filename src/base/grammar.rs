//! A command's syntax as data. Parsing, key positions, arity, `HELP` and `COMMAND DOCS` all
//! come from it.

/// What a command does to a key, for ACL key permissions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyUse {
    /// Any right to it will do for the server, because the handler checks the rest.
    Route,
    Read,
    /// Changes it without revealing its payloads.
    Remove,
    Append,
    ReadWrite,
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Key(KeyUse),
    Text,
    Integer,
    Pattern,
    Flag,
    /// With a token, the values that follow it; without, options that belong together.
    Block(&'static [Arg]),
    OneOf(&'static [Arg]),
}

#[derive(Clone, Copy, Debug)]
pub struct Arg {
    pub name: &'static str,
    pub token: Option<&'static str>,
    pub shape: Shape,
    pub optional: bool,
    pub multiple: bool,
}

const fn arg(name: &'static str, shape: Shape) -> Arg {
    Arg {
        name,
        token: None,
        shape,
        optional: false,
        multiple: false,
    }
}

pub const fn key(name: &'static str, usage: KeyUse) -> Arg {
    arg(name, Shape::Key(usage))
}

pub const fn text(name: &'static str) -> Arg {
    arg(name, Shape::Text)
}

pub const fn integer(name: &'static str) -> Arg {
    arg(name, Shape::Integer)
}

pub const fn pattern(name: &'static str) -> Arg {
    arg(name, Shape::Pattern)
}

pub const fn flag(token: &'static str) -> Arg {
    arg(token, Shape::Flag).after(token)
}

pub const fn block(name: &'static str, parts: &'static [Arg]) -> Arg {
    arg(name, Shape::Block(parts))
}

pub const fn one_of(name: &'static str, choices: &'static [Arg]) -> Arg {
    arg(name, Shape::OneOf(choices))
}

impl Arg {
    pub const fn after(mut self, token: &'static str) -> Self {
        self.token = Some(token);
        self
    }

    pub const fn optional(mut self) -> Self {
        self.optional = true;
        self
    }

    pub const fn multiple(mut self) -> Self {
        self.multiple = true;
        self
    }

    /// What handlers and errors call it: its token, or its name if it has none.
    pub fn label(&self) -> &'static str {
        self.token.unwrap_or(self.name)
    }

    pub fn parts(&self) -> &'static [Arg] {
        match self.shape {
            Shape::Block(parts) | Shape::OneOf(parts) => parts,
            _ => &[],
        }
    }

    pub fn is_positional(&self) -> bool {
        self.token.is_none() && self.parts().is_empty()
    }

    /// As the reference writes it, without the brackets of an optional argument.
    pub fn bare_syntax(&self) -> String {
        let value = match self.shape {
            Shape::Flag => return self.label().to_owned(),
            Shape::Block(parts) if self.multiple => format!("{0} [{0} ...]", syntax(parts)),
            Shape::Block(parts) => syntax(parts),
            Shape::OneOf(choices) => choices
                .iter()
                .map(Arg::bare_syntax)
                .collect::<Vec<_>>()
                .join(" | "),
            _ if self.multiple => format!("{0} [{0} ...]", self.name),
            _ => self.name.to_owned(),
        };
        match self.token {
            Some(token) => format!("{token} {value}"),
            None => value,
        }
    }
}

pub fn syntax(args: &[Arg]) -> String {
    // What follows an optional value can be given only after it.
    if let Some(place) = args
        .iter()
        .position(|arg| arg.is_positional() && arg.optional)
        && place + 1 < args.len()
    {
        let (head, rest) = (syntax(&args[..=place]), syntax(&args[place + 1..]));
        return format!("{} {rest}]", head.strip_suffix(']').unwrap_or(&head));
    }
    let written = args.iter().map(|arg| match arg.shape {
        _ if arg.optional => format!("[{}]", arg.bare_syntax()),
        Shape::OneOf(_) => format!("({})", arg.bare_syntax()),
        _ => arg.bare_syntax(),
    });
    written.collect::<Vec<_>>().join(" ")
}

/// The first of `args` that satisfies `wanted`. It looks inside groups of options, but not at the
/// values that follow a token.
pub fn find(args: &'static [Arg], wanted: &impl Fn(&Arg) -> bool) -> Option<&'static Arg> {
    args.iter().find_map(|arg| {
        if wanted(arg) {
            Some(arg)
        } else if arg.token.is_none() {
            find(arg.parts(), wanted)
        } else {
            None
        }
    })
}
