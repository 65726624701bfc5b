//! A cache that is limited by the total weight of its entries, and drops the least recently used.

use std::borrow::Borrow;
use std::hash::Hash;

use lru::LruCache;

pub(crate) struct WeightedLru<K, V> {
    entries: LruCache<K, Weighted<V>>,
    weight: u64,
    limit: u64,
}

struct Weighted<V> {
    value: V,
    weight: u64,
}

impl<K: Hash + Eq, V> WeightedLru<K, V> {
    pub(crate) fn new(limit: u64) -> Self {
        Self {
            entries: LruCache::unbounded(),
            weight: 0,
            limit,
        }
    }

    /// Counts as a use of the entry.
    pub(crate) fn get<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.entries.get(key).map(|entry| &entry.value)
    }

    /// Adds or replaces an entry. It is kept even if it alone is over the limit, since its caller
    /// would otherwise compute it again at every use. An entry of no weight displaces nothing.
    pub(crate) fn put(&mut self, key: K, value: V, weight: u64) {
        self.remove(&key);
        while weight > 0
            && self.weight + weight > self.limit
            && let Some((_, evicted)) = self.entries.pop_lru()
        {
            self.weight -= evicted.weight;
        }
        self.entries.put(key, Weighted { value, weight });
        self.weight += weight;
    }

    pub(crate) fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let entry = self.entries.pop(key)?;
        self.weight -= entry.weight;
        Some(entry.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(cache: &WeightedLru<char, ()>) -> String {
        cache.entries.iter().rev().map(|(key, _)| key).collect()
    }

    #[test]
    fn the_least_recently_used_make_room() {
        let mut cache = WeightedLru::new(10);
        "abc".chars().for_each(|key| cache.put(key, (), 3));
        cache.get(&'a');
        cache.put('d', (), 4);
        assert_eq!(kept(&cache), "cad");
    }

    #[test]
    fn replaced_and_removed_entries_give_back_their_weight() {
        let mut cache = WeightedLru::new(10);
        cache.put('a', (), 5);
        cache.put('b', (), 5);
        cache.put('b', (), 2);
        cache.put('c', (), 3);
        cache.remove(&'c');
        cache.put('d', (), 3);
        assert_eq!(kept(&cache), "abd");
    }

    #[test]
    fn an_entry_over_the_limit_stays_until_the_next() {
        let mut cache = WeightedLru::new(10);
        cache.put('a', (), 1);
        cache.put('b', (), 11);
        cache.put('z', (), 0);
        assert_eq!(kept(&cache), "bz");
        cache.put('c', (), 1);
        assert_eq!(kept(&cache), "zc");
    }
}
