//! A real checkpoint seen as the model that it holds, in the names that transformers saves.
