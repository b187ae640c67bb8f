//! The forms of a key, and which of them a backend takes.

/// Where a key's points come from. A backend that takes `Derived` also takes `Prepared` and `Params`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum KeyForm {
    /// A `.params` file.
    Params,
    /// A prepared file that holds the same points.
    Prepared,
    /// A prepared file that holds a [`DerivedKey`](proofbay_plugin_api::DerivedKey).
    Derived,
    /// A file of another program that holds a [`CosetKey`](proofbay_plugin_api::CosetKey), as a `.zkey` does.
    Coset,
    /// A prepared file that holds the same points as that.
    PreparedCoset,
}

impl KeyForm {
    /// Whether the points come from a prepared file.
    pub fn is_prepared(self) -> bool {
        !matches!(self, Self::Params | Self::Coset)
    }

    /// Whether the points are those of a coset key.
    pub fn is_coset(self) -> bool {
        matches!(self, Self::Coset | Self::PreparedCoset)
    }
}

/// The forms of key that a backend takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyForms {
    /// The last that it takes of [`KeyForm::Params`], [`KeyForm::Prepared`] and [`KeyForm::Derived`].
    pub best: KeyForm,
    /// Whether it takes coset keys.
    pub has_coset: bool,
}

impl KeyForms {
    /// Those of proofbay's own backends.
    pub const ALL: Self = Self { best: KeyForm::Derived, has_coset: true };

    /// Whether `form` is among them.
    pub fn contains(self, form: KeyForm) -> bool {
        if form.is_coset() { self.has_coset } else { form <= self.best }
    }
}
