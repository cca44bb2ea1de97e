//! Maps the tokens in epoll events to sources, and recognises those that are out of date.

/// A slot's index in the low half, and in the high half how often the slot had been emptied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Token(pub(super) u64);

impl Token {
    fn index(self) -> usize {
        self.0 as u32 as usize
    }

    fn next_generation(self) -> Self {
        Self(self.0.wrapping_add(1 << 32))
    }
}

pub(super) struct Slab<T> {
    /// Each slot's present token, or if it is empty, its next.
    slots: Vec<(Token, Option<T>)>,
    empty: Vec<u32>,
}

impl<T> Slab<T> {
    pub(super) fn new() -> Self {
        Self { slots: Vec::new(), empty: Vec::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.empty.len() == self.slots.len()
    }

    pub(super) fn insert(&mut self, value: T) -> Token {
        // There is a slot for each descriptor at most, so an index fits in 31 bits.
        let index = self.empty.pop().unwrap_or_else(|| {
            let index = self.slots.len() as u32;
            self.slots.push((Token(index.into()), None));
            index
        });
        let (token, slot) = &mut self.slots[index as usize];
        *slot = Some(value);
        *token
    }

    #[inline]
    pub(super) fn get(&self, token: Token) -> Option<&T> {
        self.slots.get(token.index()).filter(|slot| slot.0 == token)?.1.as_ref()
    }

    pub(super) fn remove(&mut self, token: Token) -> Option<T> {
        let slot = self.slots.get_mut(token.index()).filter(|slot| slot.0 == token)?;
        let value = slot.1.take()?;
        slot.0 = token.next_generation();
        self.empty.push(token.index() as u32);
        Some(value)
    }

    pub(super) fn take_all(&mut self) -> Vec<T> {
        let tokens: Vec<Token> = self.slots.iter().map(|slot| slot.0).collect();
        tokens.into_iter().filter_map(|token| self.remove(token)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Slab;

    #[test]
    fn an_old_token_does_not_reach_the_slots_next_value() {
        let mut slab = Slab::new();
        let old = slab.insert("old");
        assert_eq!(slab.remove(old), Some("old"));
        assert!(slab.is_empty());

        let new = slab.insert("new");
        assert_eq!(new.index(), old.index());
        assert_eq!((slab.get(old), slab.get(new)), (None, Some(&"new")));
        assert_eq!(slab.remove(old), None);
        assert_eq!(slab.take_all(), ["new"]);
        assert_eq!(slab.get(new), None);
    }
}
