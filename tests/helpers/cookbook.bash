# shellcheck shell=bash

# print_recipe TITLE [LANGUAGE [GUIDE]]: prints that block of share/doc/GUIDE.md, by default the cookbook.
print_recipe() {
  sed -n "/^## $1\$/,/^## /p" "$ROOT/share/doc/${3:-cookbook}.md" |
    sed -n "/^\`\`\`${2:-sh}\$/,/^\`\`\`\$/p" | grep -v '^```'
}

# print_guide_block GUIDE TITLE N [LANGUAGE]: prints the Nth block in that language, by default sh, of a section.
print_guide_block() {
  awk -v title="## $2" -v block_number="$3" -v fence="\`\`\`${4:-sh}" '/^## / { inside = $0 == title }
    /^```/ { is_selected = inside && $0 == fence && ++blocks == block_number; next } is_selected' \
    "$ROOT/share/doc/$1.md" | grep . || fail "$1.md has no block $3 under $2"
}
