//! An intrusive doubly linked list, so that queueing a thread or a waiter never allocates.

use std::cell::Cell;
use std::iter;
use std::ptr::NonNull;

type Link<T> = Cell<Option<NonNull<T>>>;

/// A node's place in one list.
pub(crate) struct Links<T> {
    /// Meaningless in the head, so that taking the head touches no other node.
    previous: Link<T>,
    next: Link<T>,
}

impl<T> Links<T> {
    /// For a debugger, as is [`List::head_address`].
    pub(crate) const NEXT_OFFSET: usize = std::mem::offset_of!(Self, next);

    pub(crate) const fn new() -> Self {
        Self { previous: Cell::new(None), next: Cell::new(None) }
    }
}

/// A node that can be in one list of kind `KIND` at a time.
pub(crate) trait Linked<const KIND: u8>: Sized {
    fn links(&self) -> &Links<Self>;
}

/// Does not own its nodes: whoever adds one keeps it alive and in place until it is taken out.
pub(crate) struct List<T, const KIND: u8 = 0> {
    head: Link<T>,
    /// Meaningless while there is no head.
    tail: Cell<NonNull<T>>,
}

impl<T: Linked<KIND>, const KIND: u8> List<T, KIND> {
    pub(crate) const fn new() -> Self {
        Self { head: Cell::new(None), tail: Cell::new(NonNull::dangling()) }
    }

    /// # Safety
    /// `node` is in this list or being added to it.
    #[inline(always)]
    unsafe fn links<'a>(node: NonNull<T>) -> &'a Links<T> {
        // SAFETY: nodes are alive while they are in the list.
        unsafe { node.as_ref() }.links()
    }

    pub(crate) fn head_address(&self) -> usize {
        self.head.as_ptr().addr()
    }

    #[inline]
    pub(crate) fn front(&self) -> Option<NonNull<T>> {
        self.head.get()
    }

    #[inline]
    pub(crate) fn back(&self) -> Option<NonNull<T>> {
        self.front().map(|_| self.tail.get())
    }

    /// # Safety
    /// `node` is in no list of this kind, and stays valid until it is taken out. Until then only
    /// this list touches its links.
    #[inline]
    pub(crate) unsafe fn push_back(&self, node: NonNull<T>) {
        // SAFETY: `node` is being added, and the tail is in the list if there is a head.
        unsafe {
            Self::links(node).next.set(None);
            if self.head.get().is_some() {
                Self::links(node).previous.set(Some(self.tail.get()));
                Self::links(self.tail.get()).next.set(Some(node));
            } else {
                self.head.set(Some(node));
            }
        }
        self.tail.set(node);
    }

    /// # Safety
    /// As for [`push_back`](Self::push_back).
    #[inline]
    pub(crate) unsafe fn push_front(&self, node: NonNull<T>) {
        let head = self.head.replace(Some(node));
        // SAFETY: `node` is being added, and the old head is in the list.
        unsafe {
            Self::links(node).next.set(head);
            match head {
                Some(head) => Self::links(head).previous.set(Some(node)),
                None => self.tail.set(node),
            }
        }
    }

    #[inline]
    pub(crate) fn pop_front(&self) -> Option<NonNull<T>> {
        let head = self.head.get()?;
        // SAFETY: the head is in the list.
        self.head.set(unsafe { Self::links(head) }.next.get());
        Some(head)
    }

    /// # Safety
    /// `node` is in this list.
    #[inline]
    pub(crate) unsafe fn remove(&self, node: NonNull<T>) {
        // SAFETY: `node` is in the list, so its neighbours are. Only the head has no predecessor.
        unsafe {
            let next = Self::links(node).next.get();
            if self.head.get() == Some(node) {
                return self.head.set(next);
            }
            let previous = Self::links(node).previous.get().unwrap_unchecked();
            Self::links(previous).next.set(next);
            match next {
                Some(next) => Self::links(next).previous.set(Some(previous)),
                None => self.tail.set(previous),
            }
        }
    }

    /// Moves all of `other`'s nodes to the back of this list.
    #[inline]
    pub(crate) fn append(&self, other: &Self) {
        let Some(first) = other.head.take() else { return };
        if self.head.get().is_some() {
            // SAFETY: the tail is in this list, and `first` is joining it.
            unsafe {
                Self::links(self.tail.get()).next.set(Some(first));
                Self::links(first).previous.set(Some(self.tail.get()));
            }
        } else {
            self.head.set(Some(first));
        }
        self.tail.set(other.tail.get());
    }

    /// # Safety
    /// `node` is in this list.
    #[inline]
    pub(crate) unsafe fn after(&self, node: NonNull<T>) -> Option<NonNull<T>> {
        // SAFETY: the caller's promise.
        unsafe { Self::links(node) }.next.get()
    }

    /// The whole list as one pointer. The head's spare link keeps the tail.
    #[inline]
    pub(crate) fn into_head(self) -> Option<NonNull<T>> {
        // SAFETY: the head is in the list.
        self.front()
            .inspect(|&head| unsafe { Self::links(head) }.previous.set(Some(self.tail.get())))
    }

    /// # Safety
    /// `head` came from [`into_head`](Self::into_head), and is used once.
    #[inline]
    pub(crate) unsafe fn from_head(head: NonNull<T>) -> Self {
        // SAFETY: the caller's promise; `into_head` set the link.
        let tail = unsafe { Self::links(head).previous.get().unwrap_unchecked() };
        Self { head: Cell::new(Some(head)), tail: Cell::new(tail) }
    }

    /// The nodes from front to back. The exclusive borrow keeps the list as it is meanwhile.
    pub(crate) fn iter(&mut self) -> impl Iterator<Item = NonNull<T>> {
        // SAFETY: every node reached from the head is in the list.
        iter::successors(self.head.get(), |&node| unsafe { Self::links(node) }.next.get())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::VecDeque;

    struct Node(Links<Node>);

    impl Linked<0> for Node {
        fn links(&self) -> &Links<Self> {
            &self.0
        }
    }

    #[test]
    fn random_edits_match_a_deque() {
        let nodes: Vec<Node> = (0..12).map(|_| Node(Links::new())).collect();
        let mut lists = [List::<Node>::new(), List::new()];
        let mut models = [VecDeque::new(), VecDeque::new()];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (side, node) = (random.usize(..2), NonNull::from(&nodes[random.usize(..12)]));
            let free = !models.iter().any(|model| model.contains(&node));
            // SAFETY: the models say which list a node is in, and `nodes` outlives both lists.
            unsafe {
                match random.u8(..10) {
                    0..=2 if free => (lists[side].push_back(node), models[side].push_back(node)).0,
                    3..=4 if free => {
                        (lists[side].push_front(node), models[side].push_front(node)).0
                    }
                    5 => assert_eq!(lists[side].pop_front(), models[side].pop_front()),
                    6 => {
                        lists[side].append(&lists[1 - side]);
                        let moved = std::mem::take(&mut models[1 - side]);
                        models[side].extend(moved);
                    }
                    7 => {
                        let head = std::mem::replace(&mut lists[side], List::new()).into_head();
                        lists[side] = head.map_or(List::new(), |head| List::from_head(head));
                    }
                    _ if models[side].contains(&node) => {
                        lists[side].remove(node);
                        models[side].retain(|&other| other != node);
                    }
                    _ => {}
                }
            }
            assert!(lists[side].iter().eq(models[side].iter().copied()));
        }
    }
}
