//! Tells in one pass whether a symbol is safe to hand to the demangler, which can't be interrupted.
//!
//! The demangler backtracks: when it fails inside nested constructs it tries each of them another way,
//! and 50 bytes can keep it busy for minutes. So it gets only symbols that follow the part of the
//! Itanium C++ ABI's grammar that kernels use, and in which such constructs don't nest deeply.

/// The most steps, counting repeats, that the demangler may be asked for.
const BUDGET: u32 = 200_000;
/// Deeper than the demangler's own limit lets it go.
const MAX_DEPTH: u32 = 96;
/// How often the demangler may parse the inside of a construct that it can read in several ways.
const RETRIES: u32 = 4;

/// Whether `symbol` is a C++ symbol that the demangler will be done with soon.
pub fn is_affordable(symbol: &str) -> bool {
    let mut walk = Walk { rest: symbol.as_bytes(), budget: BUDGET, weight: 1, depth: 0 };
    walk.eat("_Z") && walk.encoding().is_some() && walk.rest.is_empty()
}

/// Each rule consumes what it is named after, or gives up on the whole symbol.
type Rule<'a> = fn(&mut Walk<'a>) -> Option<()>;

struct Walk<'a> {
    rest: &'a [u8],
    budget: u32,
    /// What a step costs here.
    weight: u32,
    depth: u32,
}

impl<'a> Walk<'a> {
    fn eat(&mut self, code: &str) -> bool {
        self.rest.strip_prefix(code.as_bytes()).inspect(|rest| self.rest = rest).is_some()
    }

    fn eat_any(&mut self, codes: &str) -> bool {
        codes.split(' ').any(|code| self.eat(code))
    }

    fn require(&mut self, code: &str) -> Option<()> {
        self.eat(code).then_some(())
    }

    fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.iter().take_while(|byte| wanted(byte)).count());
        taken
    }

    fn skip(&mut self, bytes: usize) -> Option<()> {
        self.rest = self.rest.get(bytes..)?;
        Some(())
    }

    /// Applies `rule` one level down, where each step may be taken `repeats` times.
    fn nested(&mut self, repeats: u32, rule: Rule<'a>) -> Option<()> {
        let outer = (self.weight, self.depth);
        (self.weight, self.depth) = (self.weight.checked_mul(repeats)?, self.depth + 1);
        self.budget = self.budget.checked_sub(self.weight).filter(|_| self.depth <= MAX_DEPTH)?;
        rule(self)?;
        (self.weight, self.depth) = outer;
        Some(())
    }

    fn until_end(&mut self, repeats: u32, rule: Rule<'a>) -> Option<()> {
        while !self.eat("E") {
            self.nested(repeats, rule)?;
        }
        Some(())
    }

    fn encoding(&mut self) -> Option<()> {
        self.name()?;
        while !matches!(self.rest, [] | [b'E', ..]) {
            self.nested(1, Self::type_)?;
        }
        Some(())
    }

    fn name(&mut self) -> Option<()> {
        if self.eat("N") {
            self.take_while(|byte| b"rVKRO".contains(byte));
            return self.until_end(1, Self::component);
        }
        if self.eat("Z") {
            self.nested(2, Self::encoding)?;
            self.require("E")?;
            self.nested(2, Self::name)?;
            if let [b'_', b'0'..=b'9', ..] = self.rest {
                self.skip(2)?;
            }
            return Some(());
        }
        // A back-reference with arguments is tried as a class, then as a template parameter.
        let repeats = if self.rest.starts_with(b"S") { 2 } else { 1 };
        self.eat("St");
        self.component()?;
        self.nested(repeats, Self::optional_arguments)
    }

    fn component(&mut self) -> Option<()> {
        let next = self.rest;
        match next {
            [b'I', ..] => return self.optional_arguments(),
            [b'S', b'a'..=b'z', ..] | [b'C' | b'D', b'0'..=b'5', ..] => self.skip(2)?,
            [b'S' | b'T', ..] => {
                self.skip(1)?;
                self.number_then_underscore()?;
            }
            [b'U', b'l', ..] => {
                self.skip(2)?;
                self.until_end(RETRIES, Self::type_)?;
                self.number_then_underscore()?;
            }
            _ if self.eat("Ut") => self.number_then_underscore()?,
            _ if self.eat_any("cl ix M") => {}
            _ => {
                self.eat("L");
                self.identifier()?;
            }
        }
        while self.eat("B") {
            self.identifier()?;
        }
        Some(())
    }

    fn identifier(&mut self) -> Option<()> {
        let length = str::from_utf8(self.take_while(u8::is_ascii_digit)).ok()?.parse().ok()?;
        self.skip(length).filter(|()| length != 0)
    }

    fn number_then_underscore(&mut self) -> Option<()> {
        self.take_while(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase());
        self.require("_")
    }

    fn optional_arguments(&mut self) -> Option<()> {
        if self.eat("I") { self.until_end(1, Self::argument) } else { Some(()) }
    }

    fn argument(&mut self) -> Option<()> {
        if self.eat("X") {
            self.nested(1, Self::expression)?;
            self.require("E")
        } else if self.eat("J") {
            self.until_end(1, Self::argument)
        } else if self.eat_any("Tn TpTn") {
            self.nested(2, Self::type_)?;
            self.nested(1, Self::argument)
        } else if self.eat("L") {
            self.nested(RETRIES, Self::literal)
        } else {
            self.type_()
        }
    }

    fn literal(&mut self) -> Option<()> {
        if self.eat("_Z") {
            self.encoding()?;
        } else {
            self.type_()?;
            self.take_while(|byte| byte.is_ascii_hexdigit() && !byte.is_ascii_uppercase() || *byte == b'n');
        }
        self.require("E")
    }

    fn type_(&mut self) -> Option<()> {
        let next = self.rest;
        match next {
            [b'r' | b'V' | b'K' | b'P' | b'R' | b'O' | b'C', ..] => self.skip(1)?,
            [b'u', ..] => return self.skip(1).and_then(|()| self.identifier()),
            [b'a'..=b'z', ..] => return self.skip(1),
            // An address space.
            [b'U', b'0'..=b'9', ..] => self.skip(1).and_then(|()| self.identifier())?,
            _ if self.eat("Dp") => {}
            _ if self.eat_any("A Dv") => self.number_then_underscore()?,
            _ if self.eat("M") => self.nested(2, Self::type_)?,
            _ if self.eat_any("F DoF") => return self.until_end(1, Self::type_),
            _ if self.eat_any("DT Dt") => return self.until_end(RETRIES, Self::expression),
            _ if self.eat_any("DF16b Da Dc Dh Di Dn Ds Du") => return Some(()),
            _ if self.eat_any("DF DB DU") => return self.number_then_underscore(),
            _ => return self.name(),
        }
        self.nested(1, Self::type_)
    }

    fn expression(&mut self) -> Option<()> {
        let operands = if self.eat_any("ad de ng nt ps co sp sz sZ") {
            1
        } else if self.eat_any("aa oo an or eo eq ne lt gt le ge pl mi ml dv rm ls rs ix dt pt") {
            2
        } else if self.eat("qu") {
            3
        } else if self.eat_any("cv sc") {
            self.nested(2, Self::type_)?;
            1
        } else if self.eat("sr") {
            return self.nested(RETRIES, Self::member);
        } else if self.eat("L") {
            return self.nested(RETRIES, Self::literal);
        } else if self.eat("st") {
            return self.nested(2, Self::type_);
        } else if self.eat("cl") {
            return self.until_end(2, Self::expression);
        } else if self.eat("tl") {
            self.nested(2, Self::type_)?;
            return self.until_end(2, Self::expression);
        } else if self.eat("fp") {
            return self.number_then_underscore();
        } else if let [b'T' | b'0'..=b'9', ..] = self.rest {
            return self.nested(2, Self::name);
        } else {
            return None;
        };
        (0..operands).try_for_each(|_| self.nested(1, Self::expression))
    }

    /// `T::value`, or `std::is_same<T, U>::value`.
    fn member(&mut self) -> Option<()> {
        if self.eat("N") || self.rest.first()?.is_ascii_digit() {
            self.until_end(1, Self::component)?;
        } else {
            self.type_()?;
        }
        self.identifier()?;
        self.optional_arguments()
    }
}
