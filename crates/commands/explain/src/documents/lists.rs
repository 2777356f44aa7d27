//! Opens lists, and hands on each object once its kind is known.

use anyhow::{Context, Result, ensure};
use model::Name;
use serde_json::Value;

use super::json::Stream;
use super::object::may_be_list;
use super::{Detail, Object, Sink};

/// What a file says besides its objects.
#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) warnings: Vec<String>,
    /// The `apiVersion` and kind of each list that has only one. An empty one shows that no such objects exist.
    pub(crate) listed: Vec<(Name, Name)>,
}

pub(super) struct Lists<'a> {
    pub(super) detail: Detail,
    take: Sink<'a>,
    /// Items that wait for their list's kind, with their lines.
    untyped: Vec<(Object, usize)>,
    notes: Notes,
}

impl<'a> Lists<'a> {
    pub(super) fn new(detail: Detail, take: Sink<'a>) -> Self {
        Self { detail, take, untyped: Vec::new(), notes: Notes::default() }
    }

    pub(super) fn warn(&mut self, warning: String) {
        self.notes.warnings.push(warning);
    }

    /// Gives a value to [`Self::document`] or [`Self::item`], unless it is empty.
    pub(super) fn value(
        &mut self,
        value: &Value,
        line: usize,
        then: fn(&mut Self, &mut Object, usize) -> Result<()>,
    ) -> Result<()> {
        if value.is_null() {
            return Ok(());
        }
        let object = Object::of_json(&serde_json::to_vec(value)?, self.detail, "");
        then(self, &mut object.with_context(|| format!("line {line}"))?, line)
    }

    pub(super) fn item(&mut self, item: &mut Object, line: usize) -> Result<()> {
        if item.kind.is_empty() {
            self.untyped.push((item.clone(), line));
            return Ok(());
        }
        self.document(item, line)
    }

    pub(super) fn document(&mut self, object: &mut Object, line: usize) -> Result<()> {
        if object.has_items && may_be_list(&object.kind) {
            return Stream::new(&mut &*object.json, line).documents(self).map(drop);
        } else if object.kind.ends_with("List") && object.name.is_empty() {
            return self.end(object, line);
        }
        ensure!(!object.kind.is_empty(), "line {line}: the object has no kind");
        ensure!(!object.api_version.is_empty(), "line {line}: the object has no apiVersion");
        (self.take)(object, line).with_context(|| format!("line {line}"))
    }

    /// Follows the last item of a list.
    pub(super) fn end(&mut self, list: &Object, line: usize) -> Result<()> {
        ensure!(!list.kind.is_empty(), "line {line}: the list has no kind, which comes last; was the file cut short?");
        self.notes.listed.extend(list.item_kind().map(|kind| (list.api_version.clone(), kind.into())));
        std::mem::take(&mut self.untyped).into_iter().try_for_each(|(mut item, line)| {
            item.inherit_kind(list);
            self.document(&mut item, line)
        })
    }

    pub(super) fn finish(mut self) -> Result<Notes> {
        std::mem::take(&mut self.untyped)
            .into_iter()
            .try_for_each(|(mut item, line)| self.document(&mut item, line))?;
        Ok(self.notes)
    }
}
