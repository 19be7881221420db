import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: { ...globals.browser, ...globals.node } },
    // The tokenizers list control characters and combining marks one by one, on purpose.
    rules: { "no-control-regex": "off", "no-misleading-character-class": "off" },
  },
];
