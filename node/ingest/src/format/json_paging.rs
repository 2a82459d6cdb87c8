//! Detects a JSON file that holds only part of a paged API's result.

use serde_json::Value;

/// Members that give the size of the whole result. Names are in lower case, without punctuation.
const TOTAL_NAMES: &str = "numbermatched totalfeatures total totalcount totalelements totalitems totalrecords \
                           totalresults totalrows count odatacount";

/// Members that are true, or hold a link or a token, unless the page is the last.
const CONTINUATION_NAMES: &str = "exceededtransferlimit hasmore hasnext hasnextpage next nextcursor nextlink \
                                  nextpage nextpagetoken nextpageurl nexttoken odatanextlink";

#[derive(Default)]
pub struct PagingState {
    max_total: Option<u64>,
    /// Whether the latest page refers to a further one.
    has_next_page: bool,
}

impl PagingState {
    /// `page` is an object that holds a list of rows.
    pub fn add_page(&mut self, page: &Value) {
        self.has_next_page = false;
        self.examine_members(page);
    }

    fn examine_members(&mut self, object: &Value) {
        for (name, member) in object.as_object().into_iter().flatten() {
            let name = name.replace(|c: char| !c.is_ascii_alphabetic(), "").to_ascii_lowercase();
            let is_listed = |names: &str| names.split_whitespace().any(|listed| listed == name);
            match member {
                Value::Null | Value::Bool(false) => {}
                Value::Array(links) => {
                    self.has_next_page |= name == "links" && links.iter().any(|link| link["rel"] == "next")
                }
                Value::Number(total) if is_listed(TOTAL_NAMES) => {
                    self.max_total = self.max_total.max(total.as_u64())
                }
                _ if is_listed(CONTINUATION_NAMES) => self.has_next_page |= member != "" && member != 0,
                _ => self.examine_members(member),
            }
        }
    }

    /// Whether the result has more than the `item_count` items that the pages held.
    pub fn is_partial(&self, item_count: u64) -> bool {
        self.has_next_page || self.max_total.is_some_and(|total| total > item_count)
    }
}
