# Installing and packaging.

PREFIX ?= /usr/local
DIST = pgcdc-$(VERSION)

.PHONY: install uninstall dist deb

install: all
	@share/packaging/install '$(BUILD)' '$(DESTDIR)' '$(PREFIX)' common $(PROGRAMS)

uninstall:
	@share/packaging/install --remove '$(BUILD)' '$(DESTDIR)' '$(PREFIX)' common \
		$(basename $(notdir $(wildcard cmd/*.c)))

dist:
	@mkdir -p $(BUILD)
	tar -czf $(BUILD)/$(DIST).tar.gz --sort=name --owner=0 --group=0 --numeric-owner \
		--transform='s,^,$(DIST)/,S' Makefile $(wildcard README.md) .ci .clang-format .clang-tidy \
		.gitignore .shellcheckrc cmd completions lib man share tests

deb:
	@$(NEED) optional deb
	@$(BUILD_NOW) all
	@share/packaging/deb '$(BUILD)' $(VERSION) $(filter $(OPTIONAL),$(basename $(notdir $(wildcard cmd/*.c))))
